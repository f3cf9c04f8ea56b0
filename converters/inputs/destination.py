"""Where a bundle may be written."""

import os
from pathlib import Path

from edgesdk.bundle.archive import MODEL_SUFFIXES, is_bundle
from edgesdk.errors import OptionError
from edgesdk.system.files import has_content


def checked_output(output: Path, model: object = None) -> Path:
    """It replaces only another bundle."""
    is_the_model = isinstance(model, str | os.PathLike) and output.resolve() == Path(model).resolve()
    is_other_file = output.suffix.lower() != ".edge" and has_content(output) and not is_bundle(output)
    if is_the_model or output.suffix.lower() in MODEL_SUFFIXES or output.is_dir() or is_other_file:
        raise OptionError(f"The bundle cannot be written to {output}. Name a new file, such as model.edge.")
    return output
