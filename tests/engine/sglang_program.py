"""A program that uses `sglang.Engine`, and ends it with `shutdown`. It takes the arguments of
`sglang.launch_server`, and enough of its API for a test to send requests."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value, default=str).encode())

    def do_GET(self):
        self.answer(None)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.is_done = self.path == "/shutdown"
        self.answer(None if self.server.is_done else self.server.engine.generate(**request))


def main():
    # The engine's processes import this file too.
    import sglang
    from sglang.srt.server_args import prepare_server_args

    arguments = prepare_server_args(sys.argv[1:])
    engine = sglang.Engine(server_args=arguments)
    with HTTPServer((arguments.host, arguments.port), Handler) as server:
        server.engine, server.is_done = engine, False
        while not server.is_done:
            server.handle_request()
    engine.shutdown()


if __name__ == "__main__":
    main()
