"""The generated part of docs/flags.md."""

from collections import defaultdict

from validator.serving.flag_table import Kind, Outcome, rows, rules

MARK = "<!-- The rest is generated from validator/serving/tables. -->\n"
EXPERIMENTS = {
    "threads": "Counting threads",
    "grpc_threads": "Calls that wait at once",
    "poll": "A version published late",
    "timeout": "A slow test model",
    "retries": "A broken test model",
    "retry_interval": "A broken test model",
    "method_name": "A test model's refusal",
    "gpu_memory": "The GPU's allocator",
}


def name_of(row):
    return f"`--{row.name}`" if row.kind is Kind.FLAG else f"`{row.name}`"


def seen_by(row):
    if row.experiment:
        return EXPERIMENTS[row.experiment]
    if row.checked_by:
        return "[Other checks](checks.md)"
    return "The log" if row.log else "The server's replies" if row.seen else "Nothing"


def flags_page(page):
    by_proof = defaultdict(list)
    for row in rows().values():
        by_proof[seen_by(row)].append(name_of(row))
    lines = ["## What shows each setting", "", "A field is written with the kind of its file.", ""]
    lines += [f"- **{proof}:** {', '.join(names)}" for proof, names in by_proof.items()]
    for title, kinds in (("Rejected", [Outcome.BREAKS]), ("Inert", [Outcome.CANCELLED, Outcome.INERT])):
        lines += ["", f"## {title}", ""]
        by_words = defaultdict(list)
        for rule in (rule for rule in rules().values() if rule.kind in kinds):
            by_words[rule.short] += [name_of(row) for row in rows().values() if rule in row.rules]
        lines += [f"- {words}: {', '.join(dict.fromkeys(names))}" for words, names in by_words.items()]
    return page.partition(MARK)[0] + MARK + "\n" + "\n".join(lines) + "\n"
