"""The model card. The Hub's Unity demos find a model by its library and tags."""

from collections.abc import Mapping

from drillyard.config.yaml_file import dump_yaml


def model_card(repo_id: str, trainers: Mapping[str, str], results: Mapping[str, str]) -> str:
    """`trainers` and `results` are by behavior."""
    first, *others = trainers
    tags = [first, "deep-reinforcement-learning", "reinforcement-learning", f"ML-Agents-{first}"]
    tags += [*(tag for name in others for tag in (name, f"ML-Agents-{name}")), "drillyard"]
    name = repo_id.rpartition("/")[2]
    rows = "\n".join(f"| {_text(each)} | {_text(kind)} | {_text(results[each])} |" for each, kind in trainers.items())
    return f"""---
{dump_yaml({"library_name": "ml-agents", "tags": tags})}---

# {_text(", ".join(trainers))}

| Behavior | Trainer | Result |
|---|---|---|
{rows}

Each `.onnx` file at the top is a model for Unity's ML-Agents package. To go on training with Drillyard:

```sh
drillyard hub pull --repo-id {repo_id} --local-dir results
drillyard train results/{name}/configuration.yaml --run-id {name} --resume
```
"""


def _text(words: str) -> str:
    return "".join(f"&#{ord(each)};" if each in "\\`*[]<>|&\n" else each for each in words)
