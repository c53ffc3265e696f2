# Python from conda-forge, and everything else as run_all.sh installs it.
name: recontl
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test,cluster,classroom,site]
