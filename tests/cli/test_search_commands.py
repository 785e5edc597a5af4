"""`gpubof index`, `search` and `pairs`, as users run them."""

import csv
import os
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from scenes import view, write_scenes
from support import command, python
from written_results import contents

from gpubof import ImageIndex


def done(*arguments):
    outcome = command(*arguments)
    assert outcome.returncode == 0, outcome.stderr
    return outcome


def refused(*arguments):
    outcome = command(*arguments)
    assert (outcome.returncode, outcome.stdout) == (1, ""), outcome.stderr
    return outcome.stderr


def found(*arguments):
    """The paths that a search gives."""
    return [row["path"] for row in csv.DictReader(done("search", *arguments).stdout.splitlines())]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_scenes(home / "photos")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert "holds 8 pictures" in done("index", "photos", "-o", "index").stdout
    view(2, 2).save(home / "query.png")
    return home


@pytest.fixture
def home(made, tmp_path, monkeypatch):
    """The working directory: a copy of `photos`, of its `index`, and of `query.png` of scene 2."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "home"))
    return tmp_path / "home"


def test_a_search_prints_what_python_finds_and_names_bad_queries(home):
    Path("bad.jpg").write_text("no picture")
    outcome = command("search", "index", "bad.jpg", "query.png", "absent", "--top", "100")
    assert outcome.returncode == 1
    assert "bad.jpg is not a picture" in outcome.stderr
    assert "absent does not exist" in outcome.stderr
    header, *rows = csv.reader(outcome.stdout.splitlines())
    assert header == ["query", "rank", "path", "score"]
    paths = sorted(map(str, Path("photos").glob("*/*")))
    [ids], [scores] = ImageIndex().fit(paths).search("query.png", k=8)
    assert [row[:3] for row in rows] == [
        ["query.png", str(rank), paths[at]] for rank, at in enumerate(ids, 1)
    ]
    assert [float(row[3]) for row in rows] == pytest.approx(scores, rel=1e-5)
    assert {Path(row[2]).parent.name for row in rows[:2]} == {"scene2"}


def test_an_update_takes_new_changed_and_deleted_files_and_skips_bad_ones(home):
    view(7, 0).save("photos/scene0/0.png")
    view(7, 1).save("photos/=1+1.png")
    os.remove("photos/scene1/0.png")
    Path("photos/scene3/1.png").write_bytes(b"")
    outcome = done("index", "photos", "-o", "index")
    assert re.search("holds 7 .*: 1 new, 1 changed, 1 removed, 1 skipped", outcome.stdout)
    assert re.search("warning: skipped: .*scene3/1.png is empty", outcome.stderr)
    assert ImageIndex.load("index").next_id == 10  # so the others were not described again
    assert found("index", "photos/=1+1.png", "--top", "2")[1] == "photos/scene0/0.png"


def test_pairs_are_each_pictures_best_results_once(home):
    lines = done("pairs", "index", "--top", "1").stdout.splitlines()
    assert lines == [f"scene{n}/0.png scene{n}/1.png" for n in range(4)]
    lines = done("pairs", "index", "--root", ".").stdout.splitlines()
    assert len({frozenset(line.split()) for line in lines}) == len(lines) == 8 * 7 / 2
    assert lines[0] == "photos/scene0/0.png photos/scene0/1.png"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("index absent -o index", "absent does not exist"),
        ("index -o index", "name the pictures"),
        ("index photos -o photos", "in the way"),
        ("index photos -o index split.train=3", "split.train=3 is a setting of a job"),
        ("search photos query.png", "not a gpubof index"),
        ("search index query.png -o query.png", "ends in .html"),
        ("search index query.png -o mine.html", "mine.html is in the way"),
        ("search index query.png --verify 99999", "from 0 to 10000"),
        ("pairs absent", "absent is not an index"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(home, arguments, message):
    Path("mine.html").write_text("<title>Mine</title>")
    before = contents(home)
    assert message in refused(*arguments.split())
    assert contents(home) == before


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*.json", "*.bin", "*.safetensors"])
def test_a_damaged_index_is_replaced_only_by_a_rebuild(home, pattern):
    before = done("search", "index", "query.png").stdout
    next(Path("index").glob(pattern)).write_text("damage")
    assert "again with gpubof index --rebuild" in refused("index", "photos", "-o", "index")
    outcome = done("index", "photos", "-o", "index", "--rebuild")
    assert "warning: the index is damaged" in outcome.stderr
    assert done("search", "index", "query.png").stdout == before


@pytest.mark.slow
def test_a_search_and_its_page_look_up_only_the_pictures_that_they_show(home, monkeypatch):
    done("index", "photos", "-o", "index")  # which notes that both have been copied
    monkeypatch.delattr("gpubof.retrieval.collection.Collection.pictures")
    assert Path(found("index", "query.png", "-o", "found.html")[0]).parent.name == "scene2"


@pytest.mark.slow
def test_no_index_is_made_of_bad_files_alone(home):
    Path("bad.png").write_text("no picture")
    message = refused("index", "bad.png", "-o", "new")
    assert "bad.png is not a picture" in message
    assert "error: none of the files can be read" in message


@pytest.mark.slow
def test_a_picture_without_points_is_named_and_finds_nothing(home):
    Image.new("L", (50, 50)).save("photos/flat.png")
    assert re.search("no points.*flat.png", done("index", "photos", "-o", "new").stderr)
    outcome = done("search", "new", "photos/flat.png", "-o", "found.html")
    assert outcome.stdout == "query,rank,path,score\n"
    assert "nothing was found for photos/flat.png" in outcome.stderr


@pytest.mark.slow
def test_odd_names_stay_text_on_the_page_and_out_of_the_pairs(home):
    odd = ["<b>x&.png", "two words.png", "#1.png", os.fsdecode(b"\xff.png")]
    for number, name in enumerate(odd):
        view(2, 3 + number).save(Path("photos", name))
    done("index", "photos", "-o", "index")
    os.remove("photos/scene2/0.png")
    for _ in range(2):  # its own page is written over
        done("search", "index", "query.png", "-o", "pages/found.html", "--top", "6")
    page = Path("pages/found.html").read_text()
    assert "&lt;b&gt;x&amp;.png" in page
    assert not re.search(rf"<b>|<script|https?:|{re.escape(str(home))}", page)
    assert (page.count("data:image/jpeg"), page.count("cannot be read")) == (6, 1)
    assert page.count('class="ends"') == 6

    pairs = command("pairs", "index")
    assert pairs.returncode == 1
    assert re.findall("error: '(.*)' is in no pair", pairs.stderr) == ["#1.png", "two words.png"]
    assert len(pairs.stdout.split()) == 10 * 9


@pytest.mark.slow
def test_an_index_of_vectors_has_a_page_without_points(home):
    done("index", "photos", "-o", "vlad", "task=retrieval", "encoding=vlad", "vocabulary.size=8")
    done("search", "vlad", "query.png", "-o", "found.html")
    page = Path("found.html").read_text()
    assert (page.count("<use "), "matched points" in page) == (16, False)


@pytest.mark.slow
def test_duplicates_are_grouped_but_a_link_or_a_repeated_name_is_no_copy(home):
    shutil.rmtree("photos")
    write_scenes(home / "photos", scenes=5, views=1)
    view(1, 0).crop((10, 10, 120, 120)).save("photos/=cropped.jpg", quality=90)
    os.symlink("scene3/0.png", "photos/z_link.png")
    Path("photos/bad.png").write_text("no picture")
    outcome = done("duplicates", "photos", "photos/scene4")
    assert outcome.stdout == "group,path\n1,photos/=cropped.jpg\n1,photos/scene1/0.png\n"
    assert re.search("gpubof: warning: .*bad.png", outcome.stderr)


@pytest.mark.slow
def test_settings_are_kept_and_change_only_with_a_rebuild(home):
    update = "index", "photos", "-o", "index"
    done(*update, "seed=0", "features.max_points=2000", "search.verify=7", "device=cpu")
    assert "DoGSIFT, not HessianSIFT. Leave" in refused(*update, "features=hessian_sift")
    assert "data.max_side=640, not 100" in refused(*update, "data.max_side=100")
    assert "search.verify=-1" in refused(*update, "search.verify=-1")
    done(*update, "--rebuild", "vocabulary.size=64")
    write_scenes(home / "more", scenes=1, first=4)
    assert "holds 10 pictures and 64 words" in done("index", "more", "-o", "index").stdout
    assert "10 pictures and 64 words: 10 described again" in done(*update, "--rebuild").stdout
    assert ImageIndex.load("index").verify == 7

    assert "64 words" in done("index", "more", "-o", "other", "encoder=index").stdout
    done("index", "more", "-o", "other", "encoder=index")
    done(*update, "--rebuild", "vocabulary.size=32")
    assert "other words" in refused("index", "more", "-o", "other", "encoder=index")
    assert "holds 8" in done("index", "--forget", "more", "-o", "index").stdout


@pytest.mark.slow
def test_a_collection_that_has_outgrown_its_words_is_told(home, monkeypatch):
    monkeypatch.setattr("gpubof.retrieval.index.words_for", lambda pictures: pictures**8)
    write_scenes(home / "more", scenes=1, first=4)
    assert "outgrown" in done("index", "more", "-o", "index").stderr
    assert "outgrown" not in done("index", "more", "-o", "index", "--rebuild").stderr


@pytest.mark.slow
def test_an_index_inside_its_folder_moves_with_it(home, monkeypatch):
    done("index", "photos", "-o", "photos/index")
    os.rename("photos", "album (2)")
    assert "no file has changed" in done("index", "album (2)", "-o", "album (2)/index").stdout
    monkeypatch.chdir("album (2)/scene2")
    assert sorted(found("../index", "../../query.png", "--top", "2")) == ["0.png", "1.png"]


@pytest.mark.slow
def test_an_interrupted_update_leaves_the_index_as_it_was(home, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    os.rename("query.png", "photos/scene0/0.png")
    before = contents(home)
    monkeypatch.setattr(ImageIndex, "add", interrupt)
    assert command("index", "photos", "-o", "index").returncode == 130
    assert contents(home) == before


@pytest.mark.slow
def test_two_ranks_make_the_index_that_one_makes(home):
    Path("photos/scene3/bad.png").write_text("no picture")
    ranks = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", "gpubof"
    outcome = python(*ranks, "index", "photos", "-o", "shared")
    assert outcome.returncode == 0, outcome.stderr
    assert outcome.stdout.count("holds 8 pictures") == outcome.stderr.count("bad.png") == 1
    done("index", "photos", "-o", "alone")
    assert (
        done("search", "shared", "query.png").stdout == done("search", "alone", "query.png").stdout
    )


@pytest.mark.slow
def test_help_and_mistakes_do_not_wait_for_torch(tmp_path):
    script = """
import sys
from contextlib import suppress
from gpubof.cli.main import main
for name in ("index", "search", "pairs", "duplicates"):
    for arguments in (["--help"], ["absent", "absent", "-o", "a.html"], ["absent"]):
        sys.argv = ["gpubof", name, *arguments]
        with suppress(SystemExit):
            main()
print("loaded:", {"torch", "numpy", "hydra"} & {*sys.modules})
"""
    assert python("-c", script, cwd=tmp_path).stdout.endswith("loaded: set()\n")


@pytest.mark.slow
def test_colmap_matches_the_pairs(home):
    pycolmap = pytest.importorskip("pycolmap")
    lines = done("pairs", "index", "--top", "1").stdout
    Path("pairs.txt").write_text(lines)
    pycolmap.extract_features("colmap.db", "photos", device=pycolmap.Device.cpu)
    listed = pycolmap.ImportedPairingOptions(match_list_path="pairs.txt")
    pycolmap.match_image_pairs("colmap.db", pairing_options=listed, device=pycolmap.Device.cpu)
    with pycolmap.Database.open("colmap.db") as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
        ids, geometries = database.read_two_view_geometries()
    matched = [" ".join(sorted(map(names.get, pycolmap.pair_id_to_image_pair(i)))) for i in ids]
    assert sorted(matched) == lines.splitlines()
    assert min(len(one.inlier_matches) for one in geometries) >= 15
