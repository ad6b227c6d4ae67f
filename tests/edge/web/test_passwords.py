import hmac
import json

import pytest
from werkzeug.security import generate_password_hash

from edge.system.errors import UserError
from edge.web import passwords


def write_password_file(station, content):
    station.data_directory.mkdir(exist_ok=True)
    (station.data_directory / "password.json").write_text(json.dumps(content))


def make_token(key, token_id):
    return f"{token_id}.{hmac.new(key.encode(), token_id.encode(), 'sha256').hexdigest()}"


def test_stored_password_and_its_tokens_are_accepted(station):
    write_password_file(station, {"hash": generate_password_hash("paddy-field"), "key": "k", "signed_out": ["old"]})
    password = passwords.load_password(station)
    assert password.matches("paddy-field")
    assert password.accepts_token(make_token("k", "new"))
    assert not password.accepts_token(make_token("k", "old"))


def test_password_file_is_written_with_its_stored_keys(station):
    token = passwords.set_password(station, "paddy-field").issue_token()
    passwords.revoke_token(station, token)
    content = json.loads((station.data_directory / "password.json").read_text())
    assert list(content) == ["hash", "key", "signed_out"]
    assert content["signed_out"] == [token.partition(".")[0]]


@pytest.mark.parametrize("content", [[], {"hash": "SECRET"}, {"hash": "SECRET", "key": "SECRET", "unknown": 1}])
def test_invalid_password_file_is_reported_without_its_content(station, content):
    write_password_file(station, content)
    with pytest.raises(UserError, match="--set-password") as error_info:
        passwords.load_password(station)
    assert "SECRET" not in error_info.value.message
