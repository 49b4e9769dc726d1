# Evidence on a CPU: all of MNIST, 1,800 CIFAR-10 images, the start of both texts, and of SQuAD.
#   papercore run 07 --profile laptop
# 4 problems x 5 seeds, and CIFAR-10 once: about 1.5 core-hours. The language models are narrower.
# SQuAD has 100 batches and the others 200 or more. Measuring it needs the extra `squad`.
base: paper
profile: laptop
device: auto
problems: [mnist, cifar10, ptb, wikitext2, squad]
by_problem:
  - {problem: cifar10, part: first2000, model: resnet18, batch_size: 9}
  - {problem: ptb, n_train: 210000, batch_size: 16, d_model: 32, d_head: 16, d_mlp: 64, n_heads: 2, n_layers: 2, seq_len: 32}
  - {problem: wikitext2, n_train: 230000, batch_size: 16, d_model: 32, d_mlp: 32}
  - {problem: squad, part: dev, model: distilbert_base_pretrained, n_train: 400, batch_size: 4}
