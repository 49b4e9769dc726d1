"""`papercore data prepare`, on sentences made up for these tests."""

import gzip
import hashlib
import io
import tarfile

import pytest
from helpers import papercore, trained

from papercore import UserError
from papercore.data.downloads import RemoteFile
from papercore.data.folders import data_folder
from papercore.double_descent import TranslationConfig, corpus, generated, iwslt
from papercore.double_descent.corpus import read_split, unsplit
from papercore.double_descent.data import load_dataset
from papercore.double_descent.prepare import prepare

TALK = "<url>u</url>\n{lines}<talkid>1</talkid>\n<title>{title}</title>\n<keywords>k</keywords>\n"
SEGMENTS = '<doc>\n<seg id="1"> {} </seg>\n</doc>\n'
FILES = {
    "train.tags.de-en.de": TALK.format(
        lines="Ja\nEins zwei\n" + "".join(f"Der Satz {n}.\n" for n in range(30)), title="Ein Titel"
    ),
    "train.tags.de-en.en": TALK.format(
        lines="Yes indeed\nOne two three\n" + "".join(f"The line {n}.\n" for n in range(30)),
        title="A title",
    ),
    "IWSLT14.TED.tst2010.de-en.de.xml": SEGMENTS.format("Später, usw."),
    "IWSLT14.TED.tst2010.de-en.en.xml": SEGMENTS.format("Later..."),
    "IWSLT14.TED.dev2010.de-en.de.xml": SEGMENTS.format('Er sagt "Hallo"\u2028&amp; geht.'),
    "IWSLT14.TED.dev2010.de-en.en.xml": SEGMENTS.format("It\u2019s well-known in the U.S."),
}
PAIRS = [
    (f"Größe {n}² {a}.", f'"Size" {n}², {b}.') for n, (a, b) in enumerate(generated.pairs("valid"))
]


def archive(files=FILES):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"de-en/{name}")
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def in_words(split):
    return [tuple(map(unsplit, pair)) for pair in read_split("iwslt14", split)]


def test_the_standard_recipe(tmp_path, capsys):
    (tmp_path / "de-en.tgz").write_bytes(archive())
    folder = prepare("IWSLT14", [tmp_path / "de-en.tgz"])
    assert in_words("test") == [
        ("er sagt &quot; hallo &quot; &amp; amp ; geht .", "it &apos;s well-known in the u.s ."),
        ("später , usw .", "later ..."),
    ]
    assert in_words("valid") == [("der satz 21 .", "the line 21 .")]  # the 23rd that is kept
    train = in_words("train")
    assert (len(train), train[0], train[-1]) == (
        31,
        ("eins zwei", "one two three"),
        ("ein titel", "a title"),
    )
    assert "@@ " in (folder / "test.en").read_text()
    assert "31 pairs, not the standard 160,239" in "".join(capsys.readouterr())
    assert TranslationConfig().data_id().startswith("sha256:")

    for name, text in FILES.items():  # the same from a folder, gzipped and saved on Windows
        content = ("\ufeff" + text.replace("\n", "\r\n").rstrip()).encode()
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    other = prepare("iwslt14", [tmp_path], tmp_path / "other")
    assert {f.name: f.read_bytes() for f in other.iterdir()} == {
        f.name: f.read_bytes() for f in folder.iterdir()
    }


def test_other_bpe_pieces_are_other_data(tmp_path, monkeypatch):
    (tmp_path / "de-en.tgz").write_bytes(archive())
    file = prepare("iwslt14", [tmp_path / "de-en.tgz"]) / "test.en"
    for split in corpus.SPLITS:  # make this corpus the standard one
        pairs = read_split("iwslt14", split)
        monkeypatch.setitem(corpus.STANDARD_COUNTS, split, len(pairs))
        monkeypatch.setitem(corpus.STANDARD_DIGESTS, split, corpus._digest(pairs, False))
        monkeypatch.setitem(corpus.STANDARD_BPE_DIGESTS, split, corpus._digest(pairs, True))
    assert TranslationConfig().data_id().startswith("sha256:")  # it is not the published archive
    corpus.note_as_standard(read_split("iwslt14", "train"))
    assert TranslationConfig().data_id() == "iwslt14-standard"
    training = file.with_name("train.en")
    text = training.read_text()
    training.write_text("other words\n" * text.count("\n"))
    assert TranslationConfig().data_id().startswith("sha256:")
    training.write_text(text)
    file.write_text(file.read_text().replace("@@ ", ""))
    assert TranslationConfig().data_id().startswith("sha256:")
    assert TranslationConfig(tokenizer="bpe").data_id() == "iwslt14-standard"


def test_a_folder_from_fairseqs_script_is_read(tmp_path):
    (tmp_path / "de-en.tgz").write_bytes(archive())
    prepare("iwslt14", [tmp_path / "de-en.tgz"], data_folder() / "iwslt14.tokenized.de-en")
    assert load_dataset(TranslationConfig(n_train=5)).splits["test"][1].reference == "later ..."


def test_the_download_is_checked(served, tmp_path, monkeypatch):
    (tmp_path / "good.tgz").write_bytes(content := archive())
    (tmp_path / "page.tgz").write_text("<html>Not found</html>")

    def download(name):
        checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
        monkeypatch.setattr(
            iwslt, "ARCHIVE", RemoteFile(iwslt.ARCHIVE.name, served + name, checksum)
        )
        prepare("iwslt14", [])

    for name, cause in [("gone.tgz", "404"), ("page.tgz", "the wrong checksum")]:
        with pytest.raises(UserError, match=cause):
            download(name)
    assert not [file for file in data_folder().rglob("[!.]*") if file.is_file()]
    download("good.tgz")
    assert len(in_words("train")) == 31


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html><html>Sign in</html>", "a web page"),
        (archive()[:300], "not a whole tar archive"),
        (archive(FILES | {"../../outside": "x"}), "points outside its folder"),
        (archive({"README": "x"}), "holds none of the archive's files"),
        (archive(FILES | {"train.tags.de-en.en": "one\n"}), "has 33 lines and .* has 1;"),
    ],
    ids=["page", "truncated", "outside", "empty", "misaligned"],
)
def test_a_bad_archive_leaves_nothing(tmp_path, content, message):
    (tmp_path / "de-en.tgz").write_bytes(content)
    with pytest.raises(UserError, match=message):
        prepare("iwslt14", [tmp_path / "de-en.tgz"])
    assert not data_folder().exists()


def write(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
    return [folder / name.replace("_", ".") for name in files]


def test_own_text_reads_alike_in_every_form(tmp_path):
    source, target = ("\n".join(side) for side in zip(*PAIRS, strict=True))
    tsv = "".join(f"{a}\t{b}\n" for a, b in PAIRS)
    csv = "".join('{};"{}"\n'.format(a, b.replace('"', '""')) for a, b in PAIRS)
    forms = [
        {"a_de": source + "\n\n", "a_en": target},
        {"b_de": "\ufeff" + source.replace("\n", "\r\n"), "b_en": target.replace(", ", ",\u2028")},
        {"c_tsv": "Source\tTarget\n" + tsv.replace("\n", "\t\r\n\n")},
        {"e_tsv": "My pairs\nid\tTarget\tsource\n" + "".join(f"1\t{b}\t{a}\n" for a, b in PAIRS)},
        {"f_tsv": "de\ten\n" + csv.replace(";", "\t")},
        {"g_de": source + "\nallein\n", "g_en": target + "\n\n"},
        {"d_csv": "My pairs\nSOURCE;TARGET\n" + csv},
    ]
    for number, files in enumerate(forms):
        prepare(f"own{number}", write(tmp_path, **files))
        splits = [read_split(f"own{number}", split) for split in ("train", "valid", "test")]
        assert list(map(len, splits)) == [180, 10, 10]
        assert sorted(pair for split in splits for pair in split) == sorted(PAIRS)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a_de": "x\ny\n", "a_en": "x\n"}, "a.de has 2 lines and .*a.en has 1"),
        ({"a_tsv": "x\ty\nx,y\n"}, "a.tsv, line 2: 1 cells"),
        ({"a_tsv": "x\ty\n" * 30}, "1 distinct sources"),
        ({"a_tsv": "ä\ty\n".encode("latin-1")}, "save it as UTF-8"),
        ({"a_tsv": "a\tb\n".encode("utf-16-le")}, "UTF-16"),
        ({"a_tsv": "ja\tsi\n"}, "may be words, or codes"),
        ({}, "give --source"),
    ],
)
def test_bad_own_text_leaves_nothing(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        prepare("own", write(tmp_path, **files))
    assert not data_folder().exists()


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('"Ja, gut"\t"Yes, fine"\r\n', ("Ja, gut", "Yes, fine")),  # as Excel quotes
        ('"Ja, gut"\t"Yes, fine"\nSo, so\tWell\n', ('"Ja, gut"', '"Yes, fine"')),  # as people do
        ("Ja\rwohl\tYes\n", ("Ja wohl", "Yes")),
        ("\nde-DE\ten-US\n", ("Haus 0", "House 0")),
        ("Ja\tSi\n", ("Ja", "Si")),
        ("Deutsch\tGerman\n", ("Deutsch", "German")),
        ("German\tEnglish\n", ("Haus 0", "House 0")),
        ("Deutsch\tEnglisch\n", ("Haus 0", "House 0")),
    ],
)
def test_the_first_pair_is_what_it_looks_like(tmp_path, text, first):
    rest = "".join(f"Haus {n}\tHouse {n}\n" for n in range(30))
    prepare("own", write(tmp_path, a_tsv=text + rest))
    assert read_split("own", "train")[0] == first


@pytest.mark.slow
def test_own_text_from_the_command_to_bleu(store, tmp_path):
    (tsv,) = write(tmp_path, a_tsv="".join(f"{a}\t{b}\n" for a, b in PAIRS))
    assert papercore("data", "prepare", "Own", "--source", tsv).stdout.strip() == str(
        data_folder() / "own"
    )
    config = TranslationConfig(
        corpus="own", vocab_size=100, n_train=20, d_model=8, n_layers=1, max_steps=2
    )
    assert "tok:13a" in trained(store, config).metrics()[-1]["bleu_signature"]
    dataset = load_dataset(config, store.cache)
    assert all(
        dataset.words(pair.target[1:-1]) == pair.reference for pair in dataset.splits["train"]
    )
    tsv.write_text(tsv.read_text().replace("Size", "Length"))
    assert (
        "exists and differs"
        in papercore("data", "prepare", "own", "--source", tsv, ok=False).stderr
    )
