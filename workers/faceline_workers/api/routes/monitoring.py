"""The liveness probe and the metrics."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from faceline.access import Permission
from faceline_workers import metrics
from faceline_workers.api.authentication import LIVENESS_PATH
from faceline_workers.api.routing import CollectionClient, create_router, require

router = create_router("monitoring", prefix="")
public_router = APIRouter(tags=["monitoring"])


@public_router.get(LIVENESS_PATH, operation_id="alive")
async def check_liveness() -> dict[str, str]:
    """Liveness probe. It needs no key, and so reports nothing else."""
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse, name="prometheus_metrics")
@require(Permission.READ)
def get_metrics(client: CollectionClient) -> PlainTextResponse:
    """Metrics in Prometheus's text format."""
    return PlainTextResponse(metrics.render_metrics(client), media_type=metrics.CONTENT_TYPE)
