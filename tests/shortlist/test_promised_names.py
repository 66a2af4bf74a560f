"""What a release promises to keep. A list here may grow, and must never lose or reorder an entry."""

import inspect
from dataclasses import fields

import pytest
import typer.main

import shortlist
from shortlist.cli import app
from shortlist_core import wire
from shortlist_trainer.runs.config import TrainConfig

ARGUMENTS = {
    "train": "data labels out valid input_column label_column precision quiet encoding "
    "group_column time_column label_separator multi_label weight_column weights user_column "
    "basket_column column_types catalog catalog_id_column catalog_text_column "
    "from_model audit dry_run settings",
    "update": "model data labels catalog catalog_id_column catalog_text_column rename retire retire_missing "
    "restore out input_column label_column weight_column encoding threads quiet",
    "UpdateResult": "folder added retired renamed before after",
    "Ranker.embed": "inputs",
    "Ranker.nearest_labels": "label k",
    "export": "model precision quiet",
    "Ranker.load": "folder threads engine device",
    "Ranker.rank": "input k options",
    "Ranker.rank_many": "inputs k return_errors options",
    "Ranker.rank_each": "inputs options",
    "Client": "address model version timeout_s token tls",
    "Client.rank": "input k options",
    "Client.rank_many": "inputs k return_errors options",
    "Client.rank_each": "inputs options",
    "AsyncClient": "address model version timeout_s token tls",
    "AsyncClient.rank": "input k options",
    "AsyncClient.rank_many": "inputs k return_errors options",
    "AsyncClient.rank_each": "inputs options",
    "TLS": "ca cert key server_name",
    "Options": "k epsilon min_score coverage allow deny repeats where ignore_unknown min_familiarity "
    "boost max_per offset include",
    "Ranking": "labels scores ids exact nodes_opened truncated version unknown_items familiarity escalated "
    "details",
    "ModelInfo": "name version versions input dimension max_batch_size backend labels",
    "TrainResult": "folder validation cross_entropy",
    "ShortlistClassifier": "encoder head loss k m alpha finetune valid_fraction epochs batch_size "
    "learning_rate max_tokens precision device threads random_state verbose",
}
FLAGS = {
    "train": "out labels encoder k loss finetune preset m alpha head tree arity taxonomy rescore "
    "no-rescore valid valid-fraction epochs batch-size learning-rate max-tokens "
    "image-size seed precision input-column label-column device threads quiet encoding "
    "split group-column time-column label-separator multi-label weight-column user-column column-type "
    "catalog catalog-id-column catalog-text-column from audit cascade label-names no-label-names dry-run "
    "basket-column",
    "update": "catalog rename retire retire-file out labels input-column label-column weight-column "
    "encoding threads quiet catalog-id-column catalog-text-column retire-missing restore",
    "export": "precision quiet",
    "predict": "input output k epsilon min-score coverage allow allow-file deny deny-file json "
    "input-column engine device threads encoding repeats where ignore-unknown min-familiarity "
    "no-repeats boost max-per offset include",
    "evaluate": "labels epsilon json report input-column label-column engine device threads encoding "
    "label-separator multi-label weight-column user-column time-column repeats "
    "against metric margin per-label no-repeats basket-column grade-column since",
    "bench": "concurrency batch-size rate seconds rows k epsilon json plot labels input-column "
    "label-column engine device threads encoding",
    "info": "json",
    "publish": "name backend device",
    "rollback": "to",
    "serve": "name host port metrics-port http-port keep-versions device instances threads "
    "max-batch-size queue-delay-ms max-queue-size engine token-file tls-cert tls-key "
    "tls-client-ca allow-insecure setup-only",
    "demo": "out",
}


def test_the_public_names():
    assert all(getattr(shortlist, name).__name__ == name for name in shortlist.__all__)
    assert " ".join(shortlist.__all__) == (
        "TLS AsyncClient Client CredentialsError DataError DeadlineError InputError ModelError ModelInfo "
        "Options OverloadedError Ranker Ranking ServerError SetupError ShortlistClassifier ShortlistError "
        "TrainResult UnknownModelError UnreachableError UpdateResult export train update"
    )


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_arguments(name):
    owner, _, method = name.partition(".")
    function = getattr(getattr(shortlist, owner), method) if method else getattr(shortlist, owner)
    assert [word for word in inspect.signature(function).parameters if word != "self"] == ARGUMENTS[
        name
    ].split()


def test_the_flags():
    commands = typer.main.get_command(app).commands
    found = {
        name: {
            flag[2:]
            for part in command.params
            for flag in part.opts + part.secondary_opts
            if flag[:2] == "--"
        }
        for name, command in commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_every_setting_of_train_has_a_flag():
    assert {field.name.replace("_", "-") for field in fields(TrainConfig)} <= set(FLAGS["train"].split())


def test_the_names_on_the_wire():
    tensors = wire.INPUT, wire.LABELS, wire.SCORES, wire.IDS, wire.EXACT, wire.TRUNCATED, wire.ERRORS
    assert " ".join(tensors) == "INPUT LABELS SCORES IDS EXACT TRUNCATED ERRORS"
    asked = wire.from_parameters(
        {"k": 2, "epsilon": 0.5, "deny": '["a"]', "row_errors": True, "list_labels": True, "columns": '["x"]'}
    )
    assert asked == (shortlist.Options(2, 0.5, deny=["a"]), True, True, ("x",), False, False, None)
    assert (wire.UNKNOWN_ITEMS, wire.DESCRIBE) == ("UNKNOWN_ITEMS", "describe")
    assert (wire.FAMILIARITY, wire.ESCALATED) == ("FAMILIARITY", "ESCALATED")
    assert (wire.ROW_OPTIONS, wire.AS_JSON) == ("row_options", "as_json")
    assert wire.TOKEN_HEADER == "triton-grpc-protocol-token"
