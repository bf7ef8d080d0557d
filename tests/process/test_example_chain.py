"""examples/chain does what its top comment says."""

import shutil
from pathlib import Path

from tests.support.folders import contents

EXAMPLE = Path(__file__).parents[2] / "examples/chain"


def test_report_starts_billing_unless_it_fails(filecue):
    home = filecue.home / "chain"
    shutil.copytree(EXAMPLE, home, ignore=shutil.ignore_patterns("filecue.db*", "out", "work", "done"))
    filecue.env["FILECUE_LISTEN"] = "127.0.0.1:0"
    filecue.start("run", "--config", home / "filecue.toml")
    for name in ("unknown-region.trg", "europe.trg"):
        shutil.copy(home / name, home / "customers")
    (home / "customers/all.trg").touch()
    filecue.wait_log("file_moved", 4)

    assert "no orders for the region atlantis" in filecue.wait_log("run_failed")[0]["output"]
    assert contents(home / "out") == {
        "report-eu.csv": "Alder,60\nCedar,225\n",
        "invoices-eu.txt": "Invoice for Alder: 60 EUR\nInvoice for Cedar: 225 EUR\n",
        "report-all.csv": "Alder,150\nBirch,80\nCedar,45\n",
        "invoices-all.txt": "Invoice for Alder: 150 EUR\nInvoice for Birch: 80 EUR\nInvoice for Cedar: 45 EUR\n",
    }
    assert sorted(contents(home / "done")) == ["all.trg", "europe.trg"]
    assert list(contents(home / "work")) == ["report/unknown-region.trg"]
