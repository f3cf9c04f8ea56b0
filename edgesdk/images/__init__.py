"""Frames and image files."""

from edgesdk.images.files import IMAGE_SUFFIXES, list_images, read_image, write_image

__all__ = ["IMAGE_SUFFIXES", "list_images", "read_image", "write_image"]
