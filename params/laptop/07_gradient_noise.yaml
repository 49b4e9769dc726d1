# Evidence on a CPU: all of MNIST, 1,800 CIFAR-10 images, and the start of both texts.
#   papercore run 07 --profile laptop
# 3 problems x 5 seeds, and CIFAR-10 once. The language models are narrower. 200 batches or more.
base: paper
profile: laptop
device: auto
problems: [mnist, cifar10, ptb, wikitext2]
by_problem:
  - {problem: cifar10, part: first2000, model: resnet18, batch_size: 9}
  - {problem: ptb, n_train: 210000, batch_size: 16, d_model: 32, d_head: 16, d_mlp: 64, n_heads: 2, n_layers: 2, seq_len: 32}
  - {problem: wikitext2, n_train: 230000, batch_size: 16, d_model: 32, d_mlp: 32}
