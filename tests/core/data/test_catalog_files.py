"""Catalogs as people save them."""

import datetime
import json
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shortlist import DataError, InputError, Options
from shortlist_core.data.catalog import Attribute, Catalog, for_training
from shortlist_core.data.catalog_files import read_catalog
from shortlist_core.request.where import AttributeIndex

EXPECTED = {
    "brand": Attribute("category", ["acme", None]),
    "price": Attribute("number", [1200.5, 3.0]),
}


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "catalog.csv").write_text(text, encoding)
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,text,brand,price\n007,Café table,acme,1200.5\nb,,,3\n", "utf-8"),
        ("ID;Text;brand;price\r\n\r\n007;Café table;acme;1.200,5\r\nb;;;3\r\n", "utf-8-sig"),
        ("Our stock\n\nlabel\ttext\tbrand\tprice\n007\tCafé table\tacme\t1200.5\nb\t\t\t3\n", "utf-16"),
    ],
)
def test_every_spelling_gives_the_same_catalog(tmp_path, text, encoding):
    catalog = read_catalog(saved(tmp_path, text, encoding))

    assert (catalog.names, catalog.texts, catalog.attributes) == (
        ("007", "b"),
        {"007": "Café table"},
        EXPECTED,
    )


def test_a_frame_may_hold_lists():
    catalog = read_catalog(pd.DataFrame({"id": [4, 5], "tags": [["x", "y"], []]}))

    assert catalog.names == ("4", "5")
    assert catalog.attributes["tags"].type == "list" and catalog.attributes["tags"].values[0] == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,text\na,b\n", "no column named 'id' or 'label'"),
        ("id,price\na,1\nb,2\na,3\n", "4: 'a' is also at .* 2, with other values"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_catalog(saved(tmp_path, text))


def test_a_known_attribute_keeps_its_name_and_type(tmp_path):
    known = read_catalog({"id": ["a", "b"], "price": [1.5, 2.5]})

    assert read_catalog({"id": ["a"], "Price": ["7"]}, known=known).attributes == {"price": ("number", [7])}
    with pytest.raises(DataError, match=r"2: the column 'price': 'cheap' is not a finite number"):
        read_catalog(saved(tmp_path, "id,price\na,cheap\n"), known=known)


def passing(catalog, **where):
    selection = AttributeIndex(catalog.attributes, catalog.active).select(Options(where=where).where)
    return "".join(catalog.names_of(selection.ids))


def with_column(values):
    return read_catalog({"id": list("abcdef"[: len(values)]), "x": values})


@pytest.mark.parametrize(
    ("values", "condition", "passes"),
    [
        ([2**53, 2**53 + 1, None], 2**53 + 1, "b"),
        ([str(2**53), str(2**53 + 1)], {"max": 2**53}, "a"),
        ([2**70, 2**70 + 1], {"not": str(2**70)}, "b"),
        (pd.Series([4.99, 5.99, 6.99], dtype="float32"), {"min": 4.99, "max": 5.99}, "ab"),
        (pa.array([4.99, 5.99], pa.float32()), 5.99, "b"),
        ([4.99, 5.99], {"min": np.float32(4.99), "max": np.float32(5.99)}, "ab"),
        (["Action|Comedy", "Comedy", "Drama"], "Comedy", "ab"),
        (["Action; Comedy", "Comedy", "Drama"], {"not": "Comedy"}, "c"),
        (["red, blue", "blue, green", "black"], "blue", "ab"),
        (["Acme, Inc.", "Acme", "Other"], "Acme, Inc.", "a"),
        (["Paris, Texas", "Austin, Texas"], "Texas", ""),
        (["１２．５", "3", "#DIV/0!"], {"min": 12.5}, "a"),
        (["t", "f", None], True, "a"),
        (["Yes", "no", "unknown"], False, "b"),
        ([True, False], {"not": "yes"}, "b"),
        ([1, 0], True, "a"),
        (["m", "f"], False, ""),
        (["2023-12-31", "2024-01-01", "TBD"], {"min": "2024-01-01"}, "b"),
        (["31/12/2023", "02/01/2024"], {"min": datetime.date(2024, 1, 1), "max": "2024-01-31"}, "b"),
        (["Dec 31, 2023", "5 March 2024"], "2024-03-05", "b"),
        (pd.to_datetime(["2024-01-31 15:00", "2024-02-01 00:00"]), {"max": "2024-01-31"}, "a"),
        (["2024-01-31T15:00+02:00", "2024-01-31T15:00Z"], {"max": "2024-01-31T14:00"}, "a"),
        (["1.2.10", "1.2.11"], "1.2.10", "a"),
        (["$24.00", "$1,100.00"], {"max": 100}, "a"),
        (["24,00 €", "1.100,00 €", "on request"], {"min": "100"}, "b"),
        (["1999", "2005", "unknown"], {"max": 2000}, "a"),
        (["S", "M", "38", "40"], "m", "b"),
    ],
)
def test_an_attribute_is_filtered_as_it_is_meant(values, condition, passes):
    assert passing(with_column(values), x=condition) == passes


def test_a_rare_comma_makes_no_list():
    brands = ["Acme", "Acme, Inc.", *(f"Brand {letter}" for letter in "abcdefghijkl")]
    assert read_catalog({"id": range(14), "brand": brands}).attributes["brand"].type == "category"


def test_what_is_no_number_among_numbers_is_counted(capsys):
    years = read_catalog({"id": range(20), "year": [*range(2000, 2018), "unknown", "c. 1990"]})
    assert years.attributes["year"] == ("number", [*range(2000, 2018), None, None])
    assert "row 18: the column 'year': 2 value(s) are no number" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "condition", "message"),
    [
        (["01/02/2024"], 1, "row 0: the column 'x': no date shows whether 01/02/2024"),
        (["2024-01-31"], {"min": 2024}, "compares the date 'x' with 2024"),
        (["$5", "¥5"], {"max": 9}, "it is no number"),
        ([1, 2], {"max": "1,200"}, "may mean 1200 or 1.200"),
    ],
)
def test_what_is_unclear_is_refused(values, condition, message):
    with pytest.raises((DataError, InputError), match=message):
        passing(with_column(values), x=condition)


def stored(catalog, folder):
    catalog.save(folder)
    again = Catalog.from_stored(catalog.names, json.loads((folder / "catalog.json").read_text()))
    return replace(again, texts=catalog.texts)


def next_day(known, source):
    return known.listing(known.in_present_names(read_catalog(source, None, known)))


def test_the_next_days_file_is_read_alike(tmp_path):
    first = saved(tmp_path, "no;was;price;since;tags\na;Tisch;3,50;31/01/2024;x\nb;Bett;1.199;;y\n")
    known = stored(read_catalog(first, id_column="no", text_columns="was"), tmp_path)
    new = next_day(
        known, saved(tmp_path, "no;was;price;since;tags\nb;Sofa;1.299;03/02/2024;x|y\nc;Uhr;4;;\n")
    )

    assert new.attributes["price"].values == [3.5, 1299, 4] and passing(new, since="2024-02-03") == "b"
    assert new.texts == {"a": "Tisch", "b": "Sofa", "c": "Uhr"} and passing(new, tags="x") == "ab"


def test_a_typed_number_ignores_the_columns_spelling(tmp_path):
    known = read_catalog({"id": ["a"], "price": ["3,50"]})
    (tmp_path / "a.jsonl").write_text('{"id": "a", "price": 1.299}\n')
    pd.DataFrame({"id": ["a"], "price": [1.299]}).to_excel(tmp_path / "a.xlsx", index=False)
    for name in ("a.jsonl", "a.xlsx"):
        assert next_day(known, tmp_path / name).attributes["price"].values == [1.299]


@pytest.mark.parametrize(
    ("text", "texts"),
    [
        ("movieId,title,genres,imdbId\n1,Heat,Action|Crime,7\n", {"1": "Heat"}),
        ("_id,description,title\n1,Holds 20 litres,Backpack\n", {"1": "Backpack\nHolds 20 litres"}),
        ("Handle,Title,Body (HTML),Vendor,Variant SKU\nx,Cap,Soft,Acme,c-1\n", {"x": "Cap\nSoft"}),
        ("blurb,sku,url\nA cap for cold days,x,https://a.example/b-c-d\n", {"x": "A cap for cold days"}),
        ("brand_id,product_id,brand_name,name\n7,x,Acme,Cap\n7,y,Acme,Hat\n", {"x": "Cap", "y": "Hat"}),
        ("item_id:token\tmovie_title:token_seq\n1\tToy Story\n", {"1": "Toy Story"}),
        ("id,title,text\n1,Cap,A cap\n", {"1": "A cap"}),
        ("MOVIEID,TITLE\n1,Heat\n", {"1": "Heat"}),
        ("id,colour\n1,red\n", {}),
    ],
)
def test_the_ids_and_the_prose_are_found(tmp_path, text, texts):
    assert read_catalog(saved(tmp_path, text)).texts == texts


def test_the_columns_that_were_found_are_told(tmp_path, capsys):
    read_catalog(saved(tmp_path, "movieId,title\n1,Heat\n"))
    assert "the ids are in 'movieId', and the texts in 'title'" in capsys.readouterr().err
    with pytest.raises(DataError, match="choose one with --catalog-id-column"):
        read_catalog(saved(tmp_path, "title,imdbId,tmdbId\nHeat,1,2\n"))


def test_the_keys_of_an_object_are_attributes(tmp_path):
    rows = [
        {"_id": "a", "title": "", "text": "one", "metadata": {}},
        {"_id": {"$oid": "b"}, "title": "", "text": "two", "metadata": {"year": 2020, "by": [{"n": "x"}]}},
    ]
    (path := tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    catalog = read_catalog(path)
    assert catalog.texts == {"a": "one", "b": "two"} and passing(catalog, **{"metadata.year": 2020}) == "b"


def test_an_absent_key_changes_nothing_and_a_null_clears(tmp_path):
    first = {"title": ["Gin", "Tea"], "description": ["Dry", "Green"], "price": [9, 2], "adult": ["yes"] * 2}
    known = read_catalog({"id": ["a", "b"], **first})
    rows = [{"id": "a", "price": 15, "title": "Old gin"}, {"id": "b", "adult": "no", "price": None}]
    (path := tmp_path / "a.json").write_text(json.dumps(rows))
    new = next_day(known, path)

    assert new.attributes["price"].values == [15, None] and passing(new, adult={"not": "yes"}) == "b"
    assert new.texts == {"a": "Old gin\nDry", "b": "Tea\nGreen"}
    with pytest.raises(DataError, match="line 3: the row that starts with 'b' has fewer fields"):
        next_day(known, saved(tmp_path, "id,price,adult\na,1,yes\nb,2"))


def test_short_names_do_not_replace_the_texts():
    known = read_catalog({"id": ["a"], "text": ["A dry gin"]})
    assert next_day(known, {"id": ["a", "b"], "name": ["Gin", "Tea"]}).texts == {"a": "A dry gin", "b": "Tea"}


@pytest.mark.parametrize(
    "steps", [[{"a": "b"}], [{"b": "c"}, {"a": "c"}], [{"a": "z"}, {"z": "b"}, {"b": "c"}]]
)
@pytest.mark.parametrize("sent", ["abx", "bax", "ax"])
def test_the_row_of_a_merged_label_changes_nothing(steps, sent, tmp_path):
    def rows(names, rise):
        return {"id": list(names), "text": list(names), "price": [ord(name) + rise for name in names]}

    known = stored(reduce(Catalog.renaming, steps, read_catalog(rows("abx", 0))), tmp_path)
    _, trained = for_training(Catalog(()), (), read_catalog(rows(sent, 100), None, known), known)
    for new in (next_day(known, rows(sent, 100)), trained):
        assert new.active.tolist() == [False, True, True] and new.ids["a"] == 1
        assert new.attributes["price"].values[1] == ord("b") + 100 * ("b" in sent)
        assert new.texts[new.names[1]] == "b"
