"""Describes botocore's own errors without the secrets that their messages can quote."""

from botocore.exceptions import CredentialRetrievalError, HTTPClientError

from gpuscaler.parsing.text import one_line
from gpuscaler.parsing.urls import without_credentials


def describe(error: Exception) -> str:
    if isinstance(error, CredentialRetrievalError):
        # Its message holds whatever a credential_process printed.
        return f"the provider {error.kwargs['provider']} gave no credentials; aws sts get-caller-identity shows why"
    if type(error) is HTTPClientError:
        # It wraps any other error, such as one that quotes a header with a session token.
        cause = type(error.kwargs["error"]).__name__
        return f"the request could not be sent ({cause}); check the credentials and the proxy for stray characters"
    return one_line(without_credentials(str(error)))
