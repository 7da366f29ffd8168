apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Only the test's own network namespace can reach the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# CoreDNS runs beside the control plane.
clusterDNS: [198.18.0.254]
clusterDomain: cluster.local
# With no threshold to enforce, the kubelet gathers no statistics, which are costly under emulation.
evictionHard: {nodefs.available: 0%}
localStorageCapacityIsolation: false
