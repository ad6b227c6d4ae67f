import socket

import pytest

from edge.web import passwords
from edge.web.settings import password

NOBODY_UID = 65534


@pytest.mark.parametrize(
    ("client_uid", "headers", "is_allowed"), [(None, {}, True), (None, {"Via": "a"}, False), (NOBODY_UID, {}, False)]
)
def test_first_password_requires_a_user_who_could_write_its_file(
    create_client, station, monkeypatch, client_uid, headers, is_allowed
):
    if client_uid:
        monkeypatch.setattr(password, "_find_client_uid", lambda: client_uid)
    client = create_client(station, password=None)
    form = {"new": "paddy-field", "again": "paddy-field"}
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as peer:
        ports = {"REMOTE_PORT": str(peer.getsockname()[1]), "SERVER_PORT": str(server.getsockname()[1])}
        client.post("/settings/password", data=form, headers=headers, environ_overrides=ports)
    assert passwords.has_password(station) == is_allowed


def test_password_change_requires_the_current_one_and_signs_other_clients_out(client, station):
    other_client = client.application.test_client()
    other_client.set_cookie(client.application.config["TOKEN_COOKIE"], passwords.load_password(station).issue_token())

    def post_change(current, new, again):
        return client.post("/settings/password", data={"current": current, "new": new, "again": again}).status_code

    assert post_change("wrong", "rice-terrace", "rice-terrace") == 400
    assert post_change("paddy-field", "rice-terrace", "rice-terrace2") == 400
    assert post_change("paddy-field", "rice", "rice") == 400
    assert other_client.get("/settings").status_code == 200
    assert post_change("paddy-field", "rice-terrace", "rice-terrace") == 303
    assert client.get("/settings").status_code == 200
    assert other_client.get("/settings").status_code == 302
