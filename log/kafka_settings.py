"""Where a Kafka log is, and how to prove who is asking. No message made here repeats a secret."""

import os
import re
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .protocol import LogError, Section

ENVIRONMENT_PREFIX = "PEERFOLD_KAFKA_"
_FILE_VARIABLE = f"{ENVIRONMENT_PREFIX}CONFIG"
_PASSWORD = ("sasl_username", "sasl_password")
_CREDENTIALS = {
    "PLAIN": _PASSWORD,
    "SCRAM-SHA-256": _PASSWORD,
    "SCRAM-SHA-512": _PASSWORD,
    "OAUTHBEARER": ("sasl_token_file",),
    "AWS_MSK_IAM": (),  # botocore finds them
}
"""What each SASL mechanism needs."""
_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": tuple(_CREDENTIALS),
}
_FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile")
_PATHS = (*_FILES, "sasl_token_file")
_CLIENT_NAMES = {
    **{key: key for key in (*_CHOICES, *_PATHS, "ssl_password", "sasl_extensions")},
    "sasl_username": "sasl_plain_username",
    "sasl_password": "sasl_plain_password",
}
_SERVER = r"(?:[\w.-]+|\[[0-9a-f:]+\]):\d{1,5}"
_ADDRESS = re.compile(rf"kafka://({_SERVER}(?:,{_SERVER})*)/([\w.-]{{1,200}})", re.ASCII | re.IGNORECASE)


class Location(NamedTuple):
    servers: list[str]
    topic: str

    def topic_of(self, section: Section) -> str:
        return f"{self.topic}.{section}"


def parse_address(address: str) -> Location:
    if "@" in address or "?" in address:
        raise LogError(f"a log's address takes no credentials or options; name a file of them in {_FILE_VARIABLE}")
    match = _ADDRESS.fullmatch(address)
    if match is None:
        raise LogError(f"{address} is not of the form kafka://host:port[,host:port]/topic")
    return Location(match[1].split(","), match[2])


def security_settings() -> dict[str, str]:
    """The client's settings from the TOML file that the environment names, then from the environment."""
    settings = _from_file(Path(name)) if (name := os.environ.get(_FILE_VARIABLE)) else {}
    for key in _CLIENT_NAMES:
        if value := os.environ.get(ENVIRONMENT_PREFIX + key.upper()):
            settings[key] = value
    for key, choices in _CHOICES.items():
        if key in settings:
            settings[key] = settings[key].upper()
            if settings[key] not in choices:
                raise LogError(f"Kafka's {key} must be one of {', '.join(choices)}")
    for key in _FILES:
        if key in settings and not os.access(settings[key], os.R_OK):
            raise LogError(f"Kafka's {key}, {settings[key]}, cannot be read")
    _check_sasl(settings)
    return {_CLIENT_NAMES[key]: value for key, value in settings.items()}


def _check_sasl(settings: dict[str, str]) -> None:
    protocol, mechanism = settings.get("security_protocol", ""), settings.get("sasl_mechanism", "")
    if mechanism == "AWS_MSK_IAM":
        if protocol != "SASL_SSL":
            raise LogError("AWS_MSK_IAM needs security_protocol to be SASL_SSL")
        if find_spec("botocore") is None:
            raise LogError("AWS_MSK_IAM needs botocore to find AWS's credentials: run `pip install botocore`")
    if protocol.startswith("SASL"):
        for key in "sasl_mechanism", *_CREDENTIALS.get(mechanism, ()):
            if key not in settings:
                raise LogError(f"SASL needs {key} in the file of settings, or {ENVIRONMENT_PREFIX}{key.upper()}")
    else:
        for key in "sasl_password", "sasl_token_file":
            if key in settings:
                raise LogError(f"Kafka's {key} is set, but security_protocol is not SASL_SSL or SASL_PLAINTEXT")
    for key in "sasl_token_file", "sasl_extensions":
        if key in settings and mechanism != "OAUTHBEARER":
            raise LogError(f"Kafka's {key} is set, but sasl_mechanism is not OAUTHBEARER")


def parse_extensions(text: str) -> dict[str, str]:
    """The SASL extensions, which some hosted services need along with a token."""
    extensions: dict[str, str] = {}
    for pair in text.split(",") if text else ():
        if not (match := re.fullmatch(r"([A-Za-z]+)=([ -~]+)", pair.strip())):
            raise LogError("Kafka's sasl_extensions must be of the form name=value[,name=value]")
        extensions[match[1]] = match[2]
    return extensions


def _from_file(path: Path) -> dict[str, str]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise LogError(f"{_FILE_VARIABLE} names {path}: {error.strerror}") from None
    except ValueError as error:
        # The parser's own message may quote the line.
        where = re.search(r"\(at .*\)$", str(error))
        raise LogError(f"{path} is not valid TOML {where[0] if where else 'in UTF-8'}") from None
    for key, value in table.items():
        if key not in _CLIENT_NAMES or not isinstance(value, str):
            raise LogError(f"{path}: {key} is not one of these, or not text: {', '.join(_CLIENT_NAMES)}")
        if key in _PATHS:
            table[key] = str(path.parent / value)
    return table
