version: 7
platforms:
- name: linux-64
environments:
  default:
    packages:
      linux-64:
      - pypi: https://example.org/simple/lib/lib-2.10-py3-none-any.whl
  test:
    channels:
    - url: https://example.org/conda-forge/
    packages:
      linux-64:
      - conda: https://example.org/conda-forge/linux-64/libzlib-1.3.2-h25fd6f3_3.conda
      - conda: https://example.org/conda-forge/linux-64/python-3.11.17-h5f976f7_2_cpython.conda
      - conda: https://example.org/conda-forge/noarch/six-1.17.0-pyhe01879c_1.conda
      - pypi: ../common
      - pypi: git+https://example.org/fork?branch=main#0a1b2c3d4e0a1b2c3d4e0a1b2c3d4e0a1b2c3d4e
      - pypi: https://example.org/simple/lib/lib-2.10-py3-none-any.whl
      - pypi: https://example.org/simple/tool/tool-1.0-py3-none-any.whl
packages:
- conda: https://example.org/conda-forge/noarch/six-1.17.0-pyhe01879c_1.conda
  depends:
  - python >=3.9
- pypi: ../common
  name: common
- pypi: git+https://example.org/fork?branch=main#0a1b2c3d4e0a1b2c3d4e0a1b2c3d4e0a1b2c3d4e
  name: fork
  version: '1.0'
- pypi: https://example.org/simple/lib/lib-2.10-py3-none-any.whl
  name: lib
  version: 2.10
  sha256: 9c4b
  index: https://example.org/simple
- pypi: https://example.org/simple/tool/tool-1.0-py3-none-any.whl
  name: tool
  version: '1.0'
