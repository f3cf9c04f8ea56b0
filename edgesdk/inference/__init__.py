"""From a frame to its boxes: letterbox, network, NMS, tiles and the second stage."""
