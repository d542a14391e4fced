# Puts FACELINE_NAMESPACE into the names of the lists that KEDA watches. Kustomize cannot concatenate, but
# it can replace the text on one side of a delimiter: first after "faceline:", then before each queue name.
- source: {kind: ConfigMap, name: settings, fieldPath: data.FACELINE_NAMESPACE}
  targets:
    - select: {kind: TriggerAuthentication}
      fieldPaths: [metadata.annotations.key-prefix]
      options: {delimiter: ":", index: 1}
- source: {kind: TriggerAuthentication, fieldPath: metadata.annotations.key-prefix}
  targets:
    - select: {kind: ScaledObject, name: extract}
      fieldPaths: [spec.triggers.0.metadata.listName]
      options: {delimiter: segment, index: 0}
    - select: {kind: ScaledObject, name: extract}
      fieldPaths: [spec.triggers.1.metadata.listName]
      options: {delimiter: candidates, index: 0}
    - select: {kind: ScaledObject, name: extract}
      fieldPaths: [spec.triggers.2.metadata.listName]
      options: {delimiter: select, index: 0}
    - select: {kind: ScaledObject, name: recognise-0}
      fieldPaths: [spec.triggers.0.metadata.listName]
      options: {delimiter: recognise, index: 0}
    - select: {kind: ScaledObject, name: recognise-1}
      fieldPaths: [spec.triggers.0.metadata.listName]
      options: {delimiter: recognise, index: 0}
