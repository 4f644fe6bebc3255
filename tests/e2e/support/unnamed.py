"""Hosts that no rule names. `to` would name them, so a mock upstream proxy answers for them all."""
from sandbox import WebServer

SMALL = ("--image", "busybox", "--cpus", "1", "--memory", "256M")


class AnyHost(WebServer):
    """An upstream proxy that dials nothing: it answers the requests in each tunnel itself."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = type("Tunnel", (self.RequestHandlerClass,),
                                        {"do_CONNECT": _open_tunnel})
        url = f"http://127.0.0.1:{self.port}"
        self.env = {"HTTP_PROXY": url, "HTTPS_PROXY": url}

    def hosts(self):
        return [headers["Host"] for _, _, headers, _ in self.requests]


def _open_tunnel(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    handler.close_connection = False
