# `laptop`, and DistilBERT on 100 batches of SQuAD.
#   papercore run 07 --profile evidence --reuse-export
# About 1.4 core-hours. It needs the extra `squad`.
base: paper
profile: evidence
device: auto
problems: [mnist, cifar10, ptb, wikitext2, squad]
by_problem:
  - {problem: cifar10, part: first2000, model: resnet18, batch_size: 9}
  - {problem: ptb, n_train: 210000, batch_size: 16, d_model: 32, d_head: 16, d_mlp: 64, n_heads: 2, n_layers: 2, seq_len: 32}
  - {problem: wikitext2, n_train: 230000, batch_size: 16, d_model: 32, d_mlp: 32}
  - {problem: squad, part: dev, model: distilbert_base_pretrained, n_train: 400, batch_size: 4}
