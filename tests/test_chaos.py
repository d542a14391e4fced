import pytest

from benchmarks.chaos.harness import WORKER_LAYOUTS, run_fault_injection


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("hand_over", WORKER_LAYOUTS)
def test_one_fault_of_each_kind_loses_duplicates_and_changes_nothing(portraits, tmp_path, hand_over):
    report = run_fault_injection(
        portraits, tmp_path, hand_over=hand_over, fault_count=None, min_photo_count=3000, seed=7
    )

    assert len(report.recovery_seconds) >= 17  # Filling the disk takes root.
    assert report.counts["photos"] >= 3000 and report.counts["labels"] > 0
    assert (report.errors, report.orphaned_keys) == ({}, [])
