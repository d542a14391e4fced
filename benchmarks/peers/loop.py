"""One process of a peer. It runs in the peer's environment, without Faceline.

A peer's class has `extract_faces(path)`, which returns the image size and (box, points, features) for each
face; `enroll_faces(features, labels)`; `find_nearest(features)`, which returns a label and a distance; and
`max_distance`. The timed loop starts when standard input closes. One line on standard output marks the end of
enrollment, and another the end of the loop.
"""

import json
import sys
from importlib import import_module
from pathlib import Path


def enroll_gallery(peer, paths):
    """Enroll the most central large face of each photo. Return the names, indexed by label."""
    names, features, labels = sorted({path.parent.name for path in paths}), [], []
    for path in paths:
        (width, height), faces = peer.extract_faces(path)
        costs = [abs(complex(x + (w - width) / 2, y + (h - height) / 2)) - w for (x, y, w, h), _, _ in faces]
        if faces:
            features.append(faces[costs.index(min(costs))][2])
            labels.append(names.index(path.parent.name))
    if not labels:
        return []
    peer.enroll_faces(features, labels)
    return names


def create_record(peer, names, path):
    faces = []
    for box, points, features in peer.extract_faces(path)[1]:
        face = {"box": box, "eyes": points[:2], "mouth": points[2], "person": None, "matches": []}
        if names:
            label, distance = peer.find_nearest(features)
            face["matches"] = [{"person": names[label], "score": 1 / (1 + distance), "distance": distance}]
            face["person"] = names[label] if distance <= peer.max_distance else None
        faces.append(face)
    return {"source": path.name, "status": "done" if faces else "no_face", "faces": faces}


def main(task_path):
    task = json.loads(task_path.read_text())
    peer = import_module(f"{task['peer']}_peer").Peer(**task["settings"])
    names = enroll_gallery(peer, [Path(path) for path in task["gallery"]])
    photos = [Path(path) for path in task["photos"]]
    for path in photos[:1]:
        create_record(peer, names, path)  # Lazy initialization counts as start-up.
    print("ready", flush=True)
    sys.stdin.read()
    with task_path.with_suffix(".jsonl").open("w") as output:
        output.writelines(json.dumps(create_record(peer, names, path)) + "\n" for path in photos)
    print("done", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
