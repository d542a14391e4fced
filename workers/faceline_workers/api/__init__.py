"""The HTTP API: a thin layer over `faceline.Client`."""

import logging
import threading
from io import BytesIO

from faceline.client import Client
from faceline.errors import FacelineError, OutageError
from faceline.settings import Settings

SHUTDOWN_TIMEOUT_SECONDS = 2
KEEP_ALIVE_TIMEOUT_SECONDS = 75
"""Exceeds the idle timeouts of clients and proxies, so that none reuses a connection that is closing."""
logger = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: str) -> None:
    import uvicorn

    from faceline_workers.api.app import create_app

    client = Client(settings.without_client_options())
    app = create_app(client)
    threading.Thread(target=_warm_up_recipe, args=[client], daemon=True).start()
    uvicorn.run(
        app,
        host=host,
        port=int(port),
        log_config=None,
        access_log=False,  # URLs contain people's names.
        server_header=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )


def _warm_up_recipe(client: Client) -> None:
    """Load the recipe and its compiled code, to keep that latency out of the first `identify`."""
    from PIL import Image

    from faceline.synthetic import portrait

    photo = BytesIO()
    Image.fromarray(portrait(0, 0)[0]).save(photo, "JPEG")
    try:
        if client.health().model:  # `verify` would choose an empty store's recipe.
            client.verify(photo.getvalue(), photo.getvalue())
    except (FacelineError, OutageError) as error:
        logger.info("The recipe will be loaded on first use: %s", error)
