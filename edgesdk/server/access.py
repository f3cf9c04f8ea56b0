"""Who may call the server."""

import contextlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from edgesdk.errors import OptionError
from edgesdk.server.refusals import Refusal

_SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_exposed_safely(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise OptionError(
            f"Other machines can reach {host!r}, so it needs a token. Set EDGESDK_TOKEN, or pass --token."
        )
    if token is not None and (len(token) < _SHORTEST_TOKEN or not re.fullmatch("[!-~]+", token)):
        raise OptionError(f"A token needs at least {_SHORTEST_TOKEN} ASCII characters, and no spaces.")


def check_caller(headers: Mapping[str, str], token: str | None) -> None:
    """A browser says which site a request comes from. Other programs send neither of those headers."""
    host = headers.get("host", "localhost")
    is_other_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if is_other_site or headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
        raise Refusal("other_site", "A page of another site may not call this server.")
    if token is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
            raise Refusal("no_token", "Send the server's token in the header Authorization: Bearer TOKEN.")
    elif not is_loopback(_name_in(host)):  # another site's name may have been pointed at this machine
        raise Refusal("other_site", "Without a token, call this server as localhost or 127.0.0.1.")


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
