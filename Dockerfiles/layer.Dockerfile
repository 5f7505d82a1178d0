# A cell's packages, layered on an NGC image or on any other that has a Python.
#
# firstbad downloads and builds the packages beforehand and sends their files as the context. So this
# build has no network, and no index address or credential can reach the image or its history.
ARG BASE
FROM ${BASE}
ARG ITEM PYTHON SITE PREFIX
# By this label, firstbad finds what an interrupted build has left.
LABEL firstbad.unfinished=${ITEM}
USER 0

# Note what the image's torch family is, and remove the other distributions that the lock replaces.
COPY firstbad/ /opt/firstbad/
RUN "${PYTHON}" -B /opt/firstbad/layer.py before

COPY site/ ${SITE}/
COPY prefix/ ${PREFIX}/

# Fail if the torch family is not just as it was. List what is installed, and compile it.
RUN "${PYTHON}" -B /opt/firstbad/layer.py after
LABEL firstbad.unfinished=""
