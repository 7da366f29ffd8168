# Drains a Nomad cluster that asks for client certificates. The variables are those of nomad itself, with absolute paths.
services:
  bridge:
    # The bridge runs as the key's owner, and in the group that may read ebb's secrets.
    user: "${NOMAD_KEY_UID:?set NOMAD_KEY_UID to the user id that owns the key}:65532"
    environment:
      EBB_CLUSTER: nomad
      NOMAD_CACERT: /nomad-ca.pem
      NOMAD_CLIENT_CERT: /nomad-cert.pem
      NOMAD_CLIENT_KEY: /nomad-key.pem
      NOMAD_TLS_SERVER_NAME:
    volumes:
      - ${NOMAD_CACERT:?}:/nomad-ca.pem:ro
      - ${NOMAD_CLIENT_CERT:?}:/nomad-cert.pem:ro
      - ${NOMAD_CLIENT_KEY:?}:/nomad-key.pem:ro
