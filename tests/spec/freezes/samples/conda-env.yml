name: train
channels:
  - pytorch
  - conda-forge
dependencies:
  - ca-certificates=2024.3.11=h06a4308_0
  - _libgcc_mutex=0.1=main
  - cuda-cudart=12.1.105=0
  - jinja2=3.1.2=pyhd8ed1ab_1
  - mkl=2023.1.0=h213fc3f_46344
  - mkl-service=2.4.0=py310h5eee18b_1
  - numpy=1.26.4=py310h5f9d8c6_0
  - numpy-base=1.26.4=py310hb5e798b_0
  - python=3.10.14=h955ad1f_1
  - pytorch=2.2.2=py3.10_cuda12.1_cudnn8.9.2_0
  - pytorch-cuda=12.1=ha16c6d3_5
  - tzdata=2024a=h04d1e81_0
  - pip:
      - typing-extensions==4.10.0
variables:
  OMP_NUM_THREADS: 010
prefix: /opt/conda/envs/train
