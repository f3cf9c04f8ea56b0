"""The geometry of results and labels: upright boxes, oriented boxes and masks."""
