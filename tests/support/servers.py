"""Real servers on the loopback interface: a webhook, Mosquitto, PostgreSQL, PgBouncer and an unreliable TCP proxy."""

import itertools
import json
import math
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

_LOOPBACK_ADDRESS = "127.0.0.1"
_POLL_INTERVAL_SECONDS = 0.02
_JPEG_SIGNATURE = b"\xff\xd8"
_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_MIN_SHARED_MEMORY_BYTES = 4e9
_RECEIVE_BUFFER_BYTES = 65536


def find_free_port():
    with socket.create_server((_LOOPBACK_ADDRESS, 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK_ADDRESS, port)) == 0


class WebhookServer(ThreadingHTTPServer):
    """A webhook that answers each POST with `status` after `delay_seconds`, or with 403 for `rejected_topics`.

    `messages` holds only the accepted messages, and `attempt_count` counts all POST requests.
    """

    def __init__(self):
        super().__init__((_LOOPBACK_ADDRESS, 0), _WebhookHandler)
        self.status = 200
        self.delay_seconds = 0
        self.rejected_topics = set()
        self.messages = []
        self.attempt_count = 0
        self.url = f"json://{_LOOPBACK_ADDRESS}:{self.server_port}/SECRET-TOKEN"
        threading.Thread(target=self.serve_forever, args=[_POLL_INTERVAL_SECONDS], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    server: WebhookServer

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        url = urlsplit(self.path)
        if body.startswith(_JPEG_SIGNATURE):
            # ntfy takes an attachment as the body, and the message in the query string.
            message = dict(parse_qsl(url.query), topic=url.path[1:])
        else:
            message = json.loads(body)

        if url.path == "/moved":
            status = 200
        elif message.get("topic") in self.server.rejected_topics:
            status = 403
        else:
            status = self.server.status
        self.server.attempt_count += 1
        if status == 200:
            self.server.messages.append(message)

        time.sleep(self.server.delay_seconds)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _create_server_directory():
    """Yield a temporary directory and the user who owns it, since these servers refuse to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    parent_directory = None
    # Each PostgreSQL database is 300 files, which are faster to create in memory.
    if (
        _SHARED_MEMORY_DIRECTORY.is_dir()
        and shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free > _MIN_SHARED_MEMORY_BYTES
    ):
        parent_directory = _SHARED_MEMORY_DIRECTORY
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        if user:
            shutil.chown(directory, user)
        yield Path(directory), user


@contextmanager
def _run_server(command, port, user):
    """Start `command` as `user`, wait until it listens on `port`, and kill it on exit."""
    with subprocess.Popen(command, user=user, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_listening(port):
                assert process.poll() is None, f"{command[0]} exited before it listened on port {port}"
                time.sleep(_POLL_INTERVAL_SECONDS)
            yield
        finally:
            process.kill()


def create_certificate(directory, user=None):
    """Write a self-signed certificate for 127.0.0.1 into `directory`, and return its path and its key's path."""
    certificate_path = directory / "server.crt"
    key_path = directory / "server.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=127.0.0.1"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate_path, "-keyout", key_path]
    subprocess.run([*command.split(), *options], user=user, cwd=directory, check=True, capture_output=True)
    return certificate_path, key_path


@dataclass(frozen=True)
class MqttBroker:
    port: int
    tls_port: int
    certificate_path: Path


@contextmanager
def run_mosquitto(executable):
    """Run a broker on which the user `north`, with the password `right`, may use only the topics under paddy/."""
    port = find_free_port()
    tls_port = find_free_port()
    with _create_server_directory() as (directory, user):
        certificate_path, key_path = create_certificate(directory, user)
        subprocess.run(["mosquitto_passwd", "-c", "-b", directory / "users", "north", "right"], user=user, check=True)
        (directory / "topics").write_text("user north\ntopic paddy/#\n")
        config_path = directory / "broker.conf"
        config_path.write_text(
            f"password_file {directory}/users\n"
            f"acl_file {directory}/topics\n"
            f"listener {tls_port} {_LOOPBACK_ADDRESS}\n"
            f"certfile {certificate_path}\n"
            f"keyfile {key_path}\n"
            f"listener {port} {_LOOPBACK_ADDRESS}\n"
        )
        with _run_server([executable, "-c", config_path], port, user):
            yield MqttBroker(port, tls_port, certificate_path)


@contextmanager
def run_pgbouncer(executable, server):
    """Run PgBouncer in transaction mode, with one shared connection to `server`, and yield its port."""
    port = find_free_port()
    with _create_server_directory() as (directory, user):
        (directory / "users").write_text('"postgres" ""\n')
        config_path = directory / "bouncer.ini"
        config_path.write_text(
            "[databases]\n"
            f"* = host={_LOOPBACK_ADDRESS} port={server.port}\n"
            "[pgbouncer]\n"
            f"listen_addr = {_LOOPBACK_ADDRESS}\n"
            f"listen_port = {port}\n"
            "unix_socket_dir =\n"
            "auth_type = trust\n"
            f"auth_file = {directory}/users\n"
            "pool_mode = transaction\n"
            "default_pool_size = 1\n"
        )
        with _run_server([executable, config_path], port, user):
            yield port


class PostgresServer:
    """A running PostgreSQL server, which accepts any password."""

    def __init__(self, port, certificate_path):
        self.port = port
        self.certificate_path = certificate_path
        self._database_numbers = itertools.count()

    def get_url(self, database_name, user="postgres", port=None):
        return f"postgresql://{user}:SECRET-PASSWORD@{_LOOPBACK_ADDRESS}:{port or self.port}/{database_name}"

    def execute(self, database_name, statement):
        """Run `statement` as the superuser, and return its rows, or None if it has no result set."""
        import psycopg

        with psycopg.connect(self.get_url(database_name), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        """Create an empty database and return its name."""
        database_name = f"blast{next(self._database_numbers)}"
        self.execute("postgres", f"CREATE DATABASE {database_name}")
        return database_name


@contextmanager
def run_postgres(bin_directory):
    """Run a new PostgreSQL cluster with TLS, using the programs in `bin_directory`."""
    port = find_free_port()
    with _create_server_directory() as (directory, user):
        cluster_directory = directory / "db"

        def run_program(name, *arguments):
            command = [bin_directory / name, "-D", cluster_directory, *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        certificate_path, _ = create_certificate(cluster_directory, user)
        options = f"-h {_LOOPBACK_ADDRESS} -p {port} -k {directory} -c fsync=off -c ssl=on"
        run_program("pg_ctl", "-w", "-l", directory / "log", "-o", options, "start")
        try:
            yield PostgresServer(port, certificate_path)
        finally:
            run_program("pg_ctl", "-w", "-m", "immediate", "stop")


@dataclass
class _ByteBudget:
    """The bytes that one proxied connection may still carry, in both directions together."""

    remaining_bytes: float


class TcpProxy:
    """A proxy to `target_port` on loopback that counts bytes, and drops each connection after `get_byte_limit()`.

    Each packet is delayed by `delay_seconds`. With `drop_silently`, the server's end of a dropped connection stays
    open, as it does when a mobile link fails.
    """

    def __init__(self, target_port, get_byte_limit=lambda: math.inf, delay_seconds=0, drop_silently=False):
        self._target_port = target_port
        self._get_byte_limit = get_byte_limit
        self._delay_seconds = delay_seconds
        self._drop_silently = drop_silently
        self._orphaned_sockets = []
        self._listener = socket.create_server((_LOOPBACK_ADDRESS, 0))
        self.port = self._listener.getsockname()[1]
        self.byte_count = 0
        self.drop_count = 0
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                server_socket = socket.create_connection((_LOOPBACK_ADDRESS, self._target_port))
                budget = _ByteBudget(self._get_byte_limit())
                for source, sink in ((client_socket, server_socket), (server_socket, client_socket)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward_bytes, args=[source, sink, budget], daemon=True).start()

    def _forward_bytes(self, source, sink, budget):
        with suppress(OSError):
            while data := source.recv(_RECEIVE_BUFFER_BYTES):
                budget.remaining_bytes -= len(data)
                if budget.remaining_bytes < 0:
                    self.drop_count += 1
                    break
                self.byte_count += len(data)
                time.sleep(self._delay_seconds)
                sink.sendall(data)
        for endpoint in (source, sink):
            with suppress(OSError):
                is_silent_drop = self._drop_silently and budget.remaining_bytes < 0
                if is_silent_drop and endpoint.getpeername()[1] == self._target_port:
                    self._orphaned_sockets.append(endpoint)
                else:
                    endpoint.shutdown(socket.SHUT_RDWR)
        if source not in self._orphaned_sockets:
            source.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.close_orphaned_sockets()

    def close_orphaned_sockets(self):
        """Shut down the server-side sockets that silent drops left open."""
        for orphaned_socket in self._orphaned_sockets:
            with suppress(OSError):
                orphaned_socket.shutdown(socket.SHUT_RDWR)
