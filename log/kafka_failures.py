"""What the errors of kafka-python mean, and what to do about them."""

from collections.abc import Iterable
from typing import NamedTuple

from .kafka_library import errors
from .protocol import LogError, Unavailable

_LOGIN_ADVICE = {
    "OAUTHBEARER": "check that sasl_token_file has a token that is valid now",
    "AWS_MSK_IAM": "check the AWS credentials, their policy, and AWS_DEFAULT_REGION",
}


class Access(NamedTuple):
    """An ACL that a request needs."""

    operation: str
    topic: str


class CannotConnect(errors.KafkaError):
    """A connection has failed for a cause on this machine, such as a file that can't be read."""

    def __str__(self) -> str:
        return str(self.args[0])


def as_kafka_error(error: Exception) -> Exception:
    """The library passes on whatever a login raises, but its own loops survive only its own errors."""
    return error if isinstance(error, errors.KafkaError) else CannotConnect(f"{type(error).__name__}: {error}")


def most_telling(failures: Iterable[Exception]) -> Exception:
    """The failure that is most worth reporting. A broker that refuses a password says more than one that is down."""
    return max(
        failures,
        key=lambda error: (
            _is_failed_login(error) or _is_bad_certificate(error),
            not isinstance(error, errors.RetriableError),
            _is_hanging_up(error),
            isinstance(error, errors.KafkaTimeoutError),
        ),
    )


def _is_failed_login(error: Exception) -> bool:
    return isinstance(error, errors.SaslAuthenticationFailedError | errors.UnsupportedSaslMechanismError)


def _is_denial(error: Exception) -> bool:
    # A producer that may write to no topic is denied its id, and the library passes that on only as text.
    return isinstance(error, errors.AuthorizationError) or "ClusterAuthorizationFailedError" in str(error)


def _is_bad_certificate(error: Exception) -> bool:
    return isinstance(error, errors.KafkaConnectionError) and "CERTIFICATE" in str(error)


def _is_hanging_up(error: Exception) -> bool:
    return "socket disconnected" in str(error)


class Translator(NamedTuple):
    """Makes the library's errors ours. What may pass by itself is `Unavailable`, which a node waits out."""

    servers: str
    sasl_mechanism: str | None
    timeout_ms: int

    def of_connecting(self, error: Exception) -> LogError:
        if self.sasl_mechanism and _is_hanging_up(error):
            # Over TLS the client drops the broker's refusal if that arrives together with the hanging up.
            advice = f"{self._login_advice()}, and that this port speaks SASL"
            return Unavailable(f"Kafka at {self.servers} hung up during authentication: {advice}")
        if _is_failed_login(error) or _is_bad_certificate(error):
            return self._refusal(error)
        if isinstance(error, errors.RetriableError):
            return Unavailable(self._silence())
        advice = _LOGIN_ADVICE.get(self.sasl_mechanism or "", "check the address, and the TLS and SASL settings")
        return Unavailable(f"cannot connect to Kafka at {self.servers}: {error} ({advice})")

    def of_request(self, error: Exception, needs: Access | None, failure: type[Unavailable]) -> LogError:
        if needs and _is_denial(error):
            return LogError(f"Kafka at {self.servers} denies access: grant {needs.operation} on {needs.topic}")
        lasting = errors.AuthorizationError | errors.MessageSizeTooLargeError | errors.RecordListTooLargeError
        if isinstance(error, lasting) or _is_failed_login(error) or _is_bad_certificate(error):
            return self._refusal(error)
        if isinstance(error, errors.KafkaTimeoutError):
            return failure(self._silence())
        return failure(f"Kafka at {self.servers}: {str(error) or type(error).__name__}")

    def _refusal(self, error: Exception) -> LogError:
        if not isinstance(error, errors.SaslAuthenticationFailedError):
            return LogError(f"Kafka at {self.servers}: {error}")
        # Tokens and AWS's credentials expire and are renewed, while a wrong password stays wrong.
        kind = Unavailable if self.sasl_mechanism in _LOGIN_ADVICE else LogError
        return kind(f"authentication failed with Kafka at {self.servers}: {self._login_advice()}")

    def _login_advice(self) -> str:
        return _LOGIN_ADVICE.get(self.sasl_mechanism or "", "check the user name and password")

    def _silence(self) -> str:
        return (
            f"no answer from Kafka at {self.servers} within {self.timeout_ms // 1000} s: check the address, "
            "that a broker is up, and the TLS and SASL settings"
        )
