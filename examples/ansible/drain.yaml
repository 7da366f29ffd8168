# This playbook drains a node through ebb's HTTP API, and succeeds only if the node is safe to switch off.
# It reads EBB_URL, the requester's password in EBB_PASSWORD, the node's name in NODE, and in ID an id that no other request has.
- hosts: localhost
  gather_facts: false
  vars:
    api: "{{ lookup('env', 'EBB_URL') }}/v1"
    node: "{{ lookup('env', 'NODE') }}"
  module_defaults:
    ansible.builtin.uri:
      url_username: requester
      url_password: "{{ lookup('env', 'EBB_PASSWORD') }}"
      force_basic_auth: true
      timeout: 60
  tasks:
    - name: Request the drain
      ansible.builtin.uri:
        url: "{{ api }}/drains"
        method: POST
        body_format: json
        body: {id: "{{ lookup('env', 'ID') }}", nodes: ["{{ node }}"], onDeadline: fail}
        status_code: 202
      register: answer
    - name: Wait for it to complete
      ansible.builtin.uri:
        url: "{{ answer.location }}?wait=30s"
      register: progress
      until: progress.status in [200, 401, 403, 404, 409]
      retries: 150
      delay: 1
    - name: Check that the node is safe to switch off
      ansible.builtin.uri:
        url: "{{ api }}/nodes/{{ node }}/check?drainId={{ progress.json.endings[0].drainId }}"
      register: check
      failed_when: not check.json.safe
