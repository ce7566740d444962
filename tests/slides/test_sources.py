import unicodedata

import pytest
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage

from featcache.slides.errors import NoSlidesError
from featcache.slides.formats import why_unknown
from featcache.slides.sources import find_slides
from featcache_stats.common.errors import DataError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def ids(*arguments):
    return [source.slide_id for source in find_slides(arguments)]


def write_dicom(path, series):
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID, data.SeriesInstanceUID = VLWholeSlideMicroscopyImageStorage, "1.2.3", series
    path.parent.mkdir(exist_ok=True)
    data.save_as(path, enforce_file_format=True)


def test_odd_names_are_one_slide_each(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Müller é.ndpi")
    touch(tmp_path, "A.SVS", "deep/er/b [1] (2).v3.svs", decomposed, "c.ome.tiff", "._A.SVS", "notes.txt", ".git/x.png")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert ids(tmp_path) == ["A", "Müller é", "b [1] (2).v3", "c"]


def test_files_that_belong_to_a_slide_are_not_slides(tmp_path):
    touch(tmp_path, "m.mrxs", "m/Slidedat.ini", "m/Data0000.dat", "m/preview.jpg", "v(0,1).jpg", "other.jpg")
    (tmp_path / "v.vms").write_text("[Virtual Microscope Specimen]\nImageFile=v(0,1).jpg\n")
    parts = {source.slide_id: [part.name for part in source.parts] for source in find_slides([tmp_path])}
    assert parts == {"m": ["Data0000.dat", "Slidedat.ini"], "other": [], "v": ["v(0,1).jpg"]}


def test_a_drives_own_folders_are_not_searched(tmp_path):
    touch(tmp_path, "a.svs", "$RECYCLE.BIN/S-1/$R1.svs", "#recycle/old.svs", "@eaDir/a.svs/THUMB.jpg")
    assert ids(tmp_path) == ["a"]


def test_a_dicom_series_is_one_slide(tmp_path):
    for name, series in {"one/0": "1.1", "one/1": "1.1", "two/a0": "1.2", "two/a1": "1.2", "two/b0": "1.3"}.items():
        write_dicom(tmp_path / f"{name}.dcm", series)
    assert ids(tmp_path) == ["a0", "b0", "one"]
    assert ids(*tmp_path.glob("one/*.dcm")) == ["one"]


@pytest.mark.parametrize("second", ["b/x.svs", "a/x.ndpi", "b/X.svs"])
def test_two_files_with_one_name_are_refused(tmp_path, second):
    touch(tmp_path, "a/x.svs", second)
    with pytest.raises(DataError, match=r"two slides have the id .*a/x\..*manifest"):
        ids(tmp_path)


def test_a_file_named_twice_is_one_slide(tmp_path):
    touch(tmp_path, "x.svs")
    assert ids(tmp_path, tmp_path / "x.svs") == ["x"]


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(NoSlidesError, match="holds no slides"):
        ids(tmp_path)
    with pytest.raises(NoSlidesError, match="no such file"):
        ids(tmp_path / "typo.svs")


def test_a_manifest_gives_ids_patients_and_scales_as_typed(tmp_path):
    touch(tmp_path, "s/a.svs")
    (tmp_path / "m.csv").write_text("Path;Slide ID;patient_id;MPP\ns/a.svs;007;NA;0,25\ngone.svs;;1e3;\n")
    found = [(row.slide_id, row.path, row.patient_id, row.mpp) for row in find_slides([tmp_path / "m.csv"])]
    assert found == [("007", tmp_path / "s/a.svs", "NA", 0.25), ("gone", tmp_path / "gone.svs", "1e3", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("where\na.svs\n", 'no column "path"'),
        ("path,mpp\na.svs,250\n", "row 2: an mpp of 250"),
        ("path,mpp\na.svs,high\n", 'row 2, column "mpp"'),
        ("path,patient_id\n,p1\n", "row 2: the path is blank"),
        ("path,patient_id\na.svs,p1\na.svs,p2\n", "listed twice, with p1 and with p2"),
    ],
)
def test_a_faulty_manifest_is_refused(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        ids(tmp_path / "m.csv")


def test_unread_formats_are_named_and_their_companions_are_no_slides(tmp_path):
    touch(tmp_path, "q.qptiff", "r.avs", "s.czi", "s_label.jpg", "s.czi.png")
    touch(tmp_path, "v.vsi", "_v_/stack1/frame_t.ets", "_v_/stack2/blob.tif", "i.iSyntax", "p.sdpc", "k.kfb", "k.jpg")
    touch(tmp_path, "z.ome.zarr/.zgroup", "z.ome.zarr/0/x.png", "cache.zarr/zarr.json", "d.dzi", "d_files/0/0_0.jpg")
    (tmp_path / "y.zarr").mkdir()
    (tmp_path / "y.zarr/zarr.json").write_text('{"attributes": {"ome": {"multiscales": []}}}')
    faults = {source.slide_id: source.fault for source in find_slides([tmp_path])}
    assert [slide_id for slide_id, fault in faults.items() if not fault] == ["q", "r", "s"]
    assert [slide_id for slide_id, fault in faults.items() if fault and "does not read" in fault] == list("dikpvyz")
    assert len(faults) == 10
    assert ids(tmp_path / "z.ome.zarr", tmp_path / "v.vsi") == ["v", "z"]


def test_a_conversion_stands_in_for_the_unread_slide_beside_it(tmp_path):
    touch(tmp_path, "a.vsi", "a.ome.tif")
    assert [source.path.name for source in find_slides([tmp_path])] == ["a.ome.tif"]


def test_half_of_an_mrxs_says_which_half_is_missing(tmp_path):
    touch(tmp_path, "a.mrxs", "b/Slidedat.ini", "b/preview.jpg", "c.mrxs", "c/Data0000.dat")
    faults = {source.slide_id: source.fault for source in find_slides([tmp_path])}
    assert faults.keys() == {"a", "b", "c"}
    assert 'folder "a"' in faults["a"]
    assert "b.mrxs, which is missing" in faults["b"]
    assert 'folder "c"' in faults["c"]


@pytest.mark.parametrize(
    ("content", "cut_short"),
    [(b"II*\0\xff\xff\0\0" + bytes(99), True), (b"II*\0\x08\0\0\0" + bytes(99), False), (bytes(range(99)), False)],
)
def test_only_a_file_that_is_cut_short_is_called_so(tmp_path, content, cut_short):
    (tmp_path / "a.svs").write_bytes(content)
    assert ("cut short" in why_unknown(tmp_path / "a.svs")) == cut_short


def test_a_manifest_may_name_slides_without_their_extensions(tmp_path):
    touch(tmp_path, "a.svs", "a.jpg", "s/b.1F3C.ome.tif", "m.mrxs", "m/Slidedat.ini", "m/x.jpg")
    touch(tmp_path, "far/deep/c.v2.ndpi", "far/d.svs")
    (tmp_path / "list.csv").write_text("patient,path\n1,a\n2,s/b.1F3C\n3,c.v2\n4,d.svs\n5,gone.9A\n6,m\n")
    found = find_slides([tmp_path / "list.csv", tmp_path / "far"])
    assert [(source.slide_id, source.path.name, source.patient_id) for source in found] == [
        ("a", "a.svs", "1"),
        ("b.1F3C", "b.1F3C.ome.tif", "2"),
        ("c.v2", "c.v2.ndpi", "3"),
        ("d", "d.svs", "4"),
        ("gone.9A", "gone.9A", "5"),
        ("m", "m.mrxs", "6"),
    ]


def test_a_name_that_fits_two_slides_is_refused(tmp_path):
    touch(tmp_path, "a.svs", "a.ndpi")
    (tmp_path / "list.csv").write_text("path\na\n")
    with pytest.raises(DataError, match='two slides have the id "a"'):
        ids(tmp_path / "list.csv")
