"""Plain moto on loopback, with a log of when each request arrived, but for the rig's own. Replies are not touched.

python -m rig.moto_server PORT CALLS_FILE
"""

import io
import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple

from rig.account import RIG_AGENT
from rig.processes import LOOPBACK


def serve(port: int, calls: Path) -> None:
    moto = DomainDispatcherApplication(create_backend_app)

    def logged(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        arrived = time.time()
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        request["wsgi.input"] = io.BytesIO(body)
        is_form = "x-www-form-urlencoded" in request.get("CONTENT_TYPE", "")
        parameters = dict(parse_qsl(body.decode())) if is_form else {}
        action = parameters.pop("Action", request.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2])
        call = {"arrived": arrived, "action": action, "parameters": parameters}
        if RIG_AGENT not in request.get("HTTP_USER_AGENT", ""):
            with calls.open("a") as log:
                log.write(json.dumps(call) + "\n")
        replies: Iterable[bytes] = moto(request, start_response)
        return replies

    run_simple(LOOPBACK, port, logged, threaded=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
