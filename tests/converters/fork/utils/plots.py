"""Has the habits that make a fork hard to import."""

import os
import socket

import a_plotting_package_that_nobody_has as plotting

plotting.settings.style = "dark"
if os.environ.get("FORK_FONT_SERVER"):
    socket.create_connection(("127.0.0.1", int(os.environ["FORK_FONT_SERVER"]))).close()


def plot_boxes(boxes):
    return plotting.rectangles(boxes)
