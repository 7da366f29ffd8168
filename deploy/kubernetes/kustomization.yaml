resources:
  - rbac.yaml
  - ebb.yaml
images:
  - name: ebb
    newName: ebb # Where you have pushed the image.
    newTag: latest
