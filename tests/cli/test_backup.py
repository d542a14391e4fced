"""`faceline backup` of a running stack, and `faceline restore` into a new home."""

import threading
from concurrent.futures import ThreadPoolExecutor

from faceline.sources.traversal import InputFile, walk_sources
from tests.stacks import TIMEOUT_SECONDS, run_cli, start_stack, wait_for_job, wait_until


def read_user_data(client, job_id):
    wait_until(lambda: (client.settings.home / "catalog").exists())
    client.catalog.wait(timeout=TIMEOUT_SECONDS)
    labels = {
        face.id: (face.person, face.ignored)
        for photo in client.photos.list()
        for face in photo.faces
        if face.label or face.ignored
    }
    return (
        list(client.results(job_id)),
        client.people.list(),
        client.models.list(),
        [event for event in client.events.list() if event.action == "label"],
        labels,
    )


def test_backup_under_load_restores_every_record_person_and_label(tmp_path, portraits):
    home, new_home, backup = tmp_path / "home", tmp_path / "new_home", tmp_path / "backup"
    photos, stop_writing = list(walk_sources([portraits / "photos"])), threading.Event()
    with start_stack(home, roles=("reconciler", "indexer")) as stack, ThreadPoolExecutor(1) as pool:
        client = stack.client
        client.enroll(portraits / "gallery")
        job = wait_for_job(client, client.submit(uploads=photos))
        read_user_data(client, job.id)  # Waits for the catalog.
        *_, named_id, ignored_id = (face.id for record in client.results(job.id) for face in record.faces)
        client.faces.name("Labeled", [named_id])
        client.faces.ignore([ignored_id])
        expected = read_user_data(client, job.id)
        assert expected[-1] == {named_id: ("Labeled", False), ignored_id: (None, True)}

        job_ids = []

        def submit_jobs():
            while not stop_writing.wait(0.5):
                job_ids.append(client.submit(uploads=[InputFile("notes.txt", b"text")]).id)

        writer = pool.submit(submit_jobs)
        try:
            accepted_ids = wait_until(job_ids.copy)
            assert "Backed up" in run_cli(home, "backup", backup).stdout
            assert not writer.done()
        finally:
            stop_writing.set()
        writer.result()
        assert "stop it" in run_cli(home, "restore", backup, "--replace", check=False).stderr

    run_cli(new_home, "restore", backup)

    with start_stack(new_home, roles=("reconciler", "indexer")) as stack:
        client = stack.client
        for job_id in accepted_ids:
            assert client.jobs.wait(job_id, timeout=TIMEOUT_SECONDS).counts.skipped == 1
        for later_job in client.jobs.list():  # One may have been uploading at the moment of the backup.
            if later_job.id not in (job.id, *accepted_ids):
                client.jobs.delete(later_job.id)
        assert read_user_data(client, job.id) == expected
