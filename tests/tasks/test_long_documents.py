"""A document with more pages than one round of the stages takes."""

import io
from pathlib import Path

from PIL import Image

from faceline.jobs.payloads import StagePayload
from faceline.pipeline import stages
from faceline.pipeline.page_results import PageResult, collect_faces
from faceline.recipes import create_recipe
from faceline.sources.traversal import InputFile
from tests.stacks import start_stack

PAGE_COUNT = 2000


def encode_tiff(photo, page_count):
    image, buffer = Image.open(photo), io.BytesIO()
    image.save(
        buffer, "TIFF", compression="jpeg", save_all=True, append_images=[image.copy()] * (page_count - 1)
    )
    return buffer.getvalue()


def read_peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def test_tiff_of_2000_pages_finishes_in_bounded_memory(tmp_path, portraits):
    photo = min((portraits / "photos").iterdir())
    with start_stack(tmp_path) as stack:
        client, worker, peaks = stack.client, stack.supervisor.children["worker-1"].process, []
        for page_count in (2, PAGE_COUNT):
            job = client.submit(uploads=[InputFile("scan.tif", encode_tiff(photo, page_count))])
            assert client.jobs.wait(job.id).counts.faces == page_count
            peaks.append(read_peak_megabytes(worker.pid))

    assert peaks[1] - peaks[0] < 300  # The pages' pixels alone are over 1,500 MB.


def test_reused_page_after_a_full_round_keeps_its_features_through_the_store(portraits, monkeypatch):
    recipe, data = create_recipe("eigenface"), min((portraits / "photos").iterdir()).read_bytes()
    (reused,) = stages.extract_file(recipe, data, "reused.jpg")
    monkeypatch.setattr(stages, "MAX_ROUND_BYTES", 0)
    extraction = stages.Extraction.from_recipe(recipe, lambda _: data)
    extraction.max_chunk_pages = 1

    active, deferred = extraction.run_segment([PageResult(file_index=1), PageResult(file_index=2), reused])
    payload = StagePayload.deserialize(StagePayload(pages=active, deferred_pages=deferred).serialize())

    assert [page.file_index for page in payload.deferred_pages] == [2]
    (face,) = collect_faces(payload.pages)
    assert face.crop == reused.faces[0].crop and (face.features == reused.faces[0].features).all()
