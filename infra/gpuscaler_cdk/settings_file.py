"""Turn the settings into the file that the functions find beside their code.

CloudFormation updates a function's code and its configuration (environment, layers) in two calls, so only a file in the
code's own asset is deployed and rolled back with the code that reads it. An asset cannot hold a CDK token, which has no
value until the deploy. The file names an environment variable in the place of each.
"""

import re
from hashlib import sha256

from gpuscaler.errors import InputError
from gpuscaler.model.settings import Settings, parse_settings

MAX_TOKENS = 40
"""As many values of 60 characters fit in Lambda's 4 KB of environment variables."""

_ESCAPED_TOKEN = re.compile(r"\$(\$\{Token\[[^\]]+\]\})")


def render(settings: Settings) -> tuple[str, dict[str, str]]:
    """Return the file's text, which is a `string.Template`, and the environment variables that it names."""
    text = settings.as_json()
    try:
        parse_settings(text.encode())
    except InputError as error:
        raise InputError(f"the functions could not read these settings once written out in full: {error}") from None
    text = text.replace("$", "$$")
    tokens = list(dict.fromkeys(_ESCAPED_TOKEN.findall(text)))
    if len(tokens) > MAX_TOKENS:
        raise InputError(
            f"the settings hold {len(tokens)} CDK tokens, and Lambda's environment has room for {MAX_TOKENS}; "
            "under groups, give literal names or a glob"
        )

    def numbered(prefix: str) -> str:
        return _ESCAPED_TOKEN.sub(lambda found: f"${{{prefix}{tokens.index(found[1])}}}", text)

    # With the digest in the names, a function that starts during a deploy cannot take the values of another file.
    prefix = f"GPUSCALER_{sha256(numbered('').encode()).hexdigest()[:8].upper()}_"
    return numbered(prefix), {f"{prefix}{number}": token for number, token in enumerate(tokens)}
