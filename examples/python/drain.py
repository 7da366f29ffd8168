# This script drains a node through ebb's HTTP API, and succeeds only if the node is safe to switch off.
# It reads EBB_URL, the requester's password in EBB_PASSWORD, the node's name in NODE, and in ID an id that no other request has.
import base64, json, os, sys, urllib.error, urllib.parse, urllib.request

login = base64.b64encode(f"requester:{os.environ['EBB_PASSWORD']}".encode()).decode()

def call(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{os.environ['EBB_URL']}/v1/{path}", data, {"Authorization": f"Basic {login}"})
    try:
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.code}: {error.read().decode()}")

answer = call("drains", {"id": os.environ["ID"], "nodes": [os.environ["NODE"]], "onDeadline": "fail"})
progress = {"complete": False}
while not progress["complete"]:
    progress = call(f"requests/{urllib.parse.quote(answer['requestId'], safe='')}?wait=30s")
ending = progress["endings"][0]
check = call(f"nodes/{ending['node']['id']}/check?drainId={ending['drainId']}")
print(check["reason"])
sys.exit(0 if check["safe"] else 1)
