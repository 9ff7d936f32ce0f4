"""A SOCKS5 proxy on loopback that forwards every connection to one local port."""

import select
import socket
import socketserver
import threading


class SocksProxy(socketserver.ThreadingTCPServer):
    """`hostnames` holds the destination that each client asked for, which is never resolved."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _SocksHandler)
        self.target_port, self.hostnames = target_port, []
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _SocksHandler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        client.recv(256)
        client.sendall(b"\x05\x00")  # no authentication
        self.server.hostnames.append(client.recv(512)[5:-2].decode())
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))  # connected
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            while True:
                for source in select.select([client, target], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    (target if source is client else client).sendall(data)
