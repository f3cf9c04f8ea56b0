"""Reading the manifests of formats 1 and 2."""

from typing import Any


def brought_up_to_date(stated: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a manifest, with the keys that format 3 added."""
    return stated | _settings(stated) | _sizes(stated)


def _settings(stated: dict[str, Any]) -> dict[str, Any]:
    """They were in three places."""
    rules, station = stated["rules"], stated.get("station", {})
    settings = {name: rules[name] for name in ("conf", "iou", "nms", "agnostic")}
    settings |= {name: station.get(name) for name in ("max_det", "roi", "pixel_size")}
    settings |= {"conf": station.get("thresholds") or rules["conf"], "bit_depth": stated["geometry"].get("bit_depth")}
    if tiling := station.get("tiling"):
        settings |= {"tile": True} | {f"tile_{name}": value for name, value in tiling.items()}
    return {"settings": settings, "sign_off": {"targets": {"recall": station.get("recall_target")}}}


def _sizes(stated: dict[str, Any]) -> dict[str, Any]:
    """One range held both the sizes of --data and that of --frame."""
    if not (sizes := stated.get("frame_sizes")):
        return {}
    (smallest, largest), geometry = sizes, stated["geometry"]
    # Frames of mixed sizes give a square input. So these were crops, and the large one was the camera's.
    are_crops = max(largest) > 2 * max(smallest) and geometry["width"] != geometry["height"]
    data = [smallest, smallest] if are_crops else sizes
    return {
        "data_sizes": data if stated.get("exposure") else None,
        "camera_sizes": sizes if smallest == largest else None,
    }
