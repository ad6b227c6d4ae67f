"""The page's password file, and the authentication tokens that are issued at sign-in.

A token has no expiry time, because the station's clock may be wrong.
"""

import hmac
import json
import secrets
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field, replace

from werkzeug.security import check_password_hash, generate_password_hash

from edge.config import settings
from edge.config.station import Station
from edge.i18n.translation import _
from edge.system.errors import UserError
from edge.system.files import write_secret
from edge.system.stored_json import FORBID_EXTRA_KEYS, read_json

MIN_PASSWORD_LENGTH = 8
_PASSWORD_FILE_NAME = "password.json"
_UNAMBIGUOUS_CHARACTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # Omits i, l, o, 0 and 1, which are easily confused.


@dataclass(frozen=True, repr=False)
class StoredPassword:
    """The content of the password file.

    A token has the form `ID.SIGNATURE`, where the signature is the HMAC of the id.

    Attributes:
        password_hash: The salted hash, in Werkzeug's format.
        signing_key: The HMAC key. A new password gets a new key, which invalidates every token.
        revoked_token_ids: The ids of the tokens whose users have signed out.
    """

    __pydantic_config__ = FORBID_EXTRA_KEYS

    password_hash: str = field(metadata={"alias": "hash"})
    signing_key: str = field(metadata={"alias": "key"})
    revoked_token_ids: list[str] = field(default_factory=list, metadata={"alias": "signed_out"})

    def matches(self, plaintext: str) -> bool:
        """Return whether `plaintext`, as typed or normalized, is the password."""
        candidates = {plaintext, _normalize_password(plaintext)}
        return any(check_password_hash(self.password_hash, candidate) for candidate in candidates)

    def issue_token(self) -> str:
        """Return a signed token with a new random id."""
        return self._sign_token_id(secrets.token_hex(12))

    def accepts_token(self, token: str) -> bool:
        """Return whether `token` is signed with this password's key and is not revoked."""
        token_id = _get_token_id(token)
        if not token_id or token_id in self.revoked_token_ids:
            return False
        return hmac.compare_digest(token.encode(), self._sign_token_id(token_id).encode())

    def _sign_token_id(self, token_id: str) -> str:
        signature = hmac.new(self.signing_key.encode(), token_id.encode(), "sha256").hexdigest()
        return f"{token_id}.{signature}"


def has_password(station: Station) -> bool:
    """Return whether `station` has a password file, valid or not."""
    return (station.data_directory / _PASSWORD_FILE_NAME).exists()


def load_password(station: Station) -> StoredPassword | None:
    """Return the stored password of `station`, or None if it has none.

    Raises:
        UserError: The password file is unreadable or invalid.
    """
    path = station.data_directory / _PASSWORD_FILE_NAME
    try:
        return read_json(path, StoredPassword)
    except FileNotFoundError:
        return None
    except OSError, ValueError:
        raise UserError(f"{path} is damaged or cannot be read. Run `edge serve --set-password` again.") from None


def set_password(station: Station, plaintext: str) -> StoredPassword:
    """Store the hash of `plaintext` as the password of `station`, which signs every client out.

    Raises:
        UserError: `plaintext` is shorter than MIN_PASSWORD_LENGTH after normalization.
    """
    normalized = _normalize_password(plaintext)
    if len(normalized) < MIN_PASSWORD_LENGTH:
        raise UserError(_("The password needs at least %(count)s characters.", count=MIN_PASSWORD_LENGTH))
    password = StoredPassword(password_hash=generate_password_hash(normalized), signing_key=secrets.token_hex(32))
    with settings.write_lock:
        _write_password(station, password)
    return password


def generate_password(station: Station) -> str:
    """Give `station` a random password that is easy to type on a phone, and return it. Its entropy is 59 bits."""
    plaintext = "-".join(generate_random_text(4) for _group_index in range(3))
    set_password(station, plaintext)
    return plaintext


def generate_random_text(length: int) -> str:
    """Return `length` cryptographically random characters that are easy to copy from a screen."""
    return "".join(secrets.choice(_UNAMBIGUOUS_CHARACTERS) for _index in range(length))


def revoke_token(station: Station, token: str) -> None:
    """Invalidate `token`, so that any copy of it is rejected too.

    A write error, as on a full disk, is ignored, so that signing out still deletes the client's own cookie.

    Raises:
        UserError: The password file is unreadable or invalid.
    """
    with settings.write_lock, suppress(OSError):
        password = load_password(station)
        if password and password.accepts_token(token):
            revoked_token_ids = [*password.revoked_token_ids, _get_token_id(token)]
            _write_password(station, replace(password, revoked_token_ids=revoked_token_ids))


def _write_password(station: Station, password: StoredPassword) -> None:
    content = {"hash": password.password_hash, "key": password.signing_key, "signed_out": password.revoked_token_ids}
    write_secret(station.data_directory / _PASSWORD_FILE_NAME, json.dumps(content).encode())


def _normalize_password(plaintext: str) -> str:
    """Remove what differs between phone keyboards: a space after a word, accent composition and character width."""
    return unicodedata.normalize("NFKC", plaintext).strip()


def _get_token_id(token: str) -> str:
    return token.partition(".")[0]
