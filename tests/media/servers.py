"""An HTTP server on the loopback interface that stands in for a camera."""

import http.server
import io
import itertools
import threading
from contextlib import contextmanager, suppress

from PIL import Image


@contextmanager
def serve_http(handle_request):
    """Yield the server's URL. `handle_request(handler, index)` answers the request with that 0-based index."""
    request_indices = itertools.count()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                handle_request(self, next(request_indices))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_file(handler, path, *, with_length=True):
    handler.send_response(200)
    if with_length:
        handler.send_header("Content-Length", path.stat().st_size)
    handler.end_headers()
    handler.wfile.write(path.read_bytes())


def send_mjpeg(handler, frames):
    handler.send_response(200)
    handler.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
    handler.end_headers()
    for pixels in frames:
        jpeg = io.BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG", quality=95)
        header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
        handler.wfile.write(header.encode() + jpeg.getvalue() + b"\r\n")
