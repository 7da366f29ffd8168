//go:build realcluster && realkubelet

package testenv

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Image is a container image with one layer, and the tag latest.
type Image struct {
	Name string
	// root is the directory that has its files.
	root   string
	config imageConfig
}

// imageConfig has the field names of the OCI image specification.
type imageConfig struct {
	User            string `json:",omitempty"`
	Env, Entrypoint []string
}

// programImage builds one of the programs in internal/testenv/images.
func programImage(tb testing.TB, name string) Image {
	tb.Helper()
	root := tb.TempDir()
	Go(tb, Source(""), []string{"CGO_ENABLED=0"}, "build", "-ldflags=-s -w", "-o", root, "./internal/testenv/images/"+name).HideOutput()
	return Image{Name: name, root: root, config: imageConfig{Entrypoint: []string{"/" + name}}}
}

// archive is the image in the format of docker save.
func (i Image) archive(tb testing.TB) []byte {
	tb.Helper()
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	Check(tb, files.AddFS(os.DirFS(i.root)))
	Check(tb, files.Close())
	config, err := json.Marshal(i.config)
	Check(tb, err)

	var archive bytes.Buffer
	files = tar.NewWriter(&archive)
	add := func(name string, content []byte) {
		Check(tb, files.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := files.Write(content)
		Check(tb, err)
	}
	add("layer.tar", layer.Bytes())
	add("config.json", fmt.Appendf(nil, `{"architecture": "amd64", "os": "linux", "config": %s, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
		config, sha256.Sum256(layer.Bytes())))
	add("manifest.json", fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": ["%s:latest"], "Layers": ["layer.tar"]}]`, i.Name))
	Check(tb, files.Close())
	return archive.Bytes()
}

const (
	webImage = "web"
	// WebPort is where the pods of WebTemplate serve HTTP.
	WebPort = 8080
)

// WebTemplate is Template with a container that a real kubelet can run: a web server with a readiness probe,
// which takes the workload's StartDelay to open its port and its StopDelay to exit after SIGTERM.
func WebTemplate(w Workload) corev1.PodTemplateSpec {
	template := Template(w)
	c := &template.Spec.Containers[0]
	c.Image, c.ImagePullPolicy = webImage, corev1.PullNever
	c.Args = []string{"-start-delay=" + w.StartDelay.String(), "-stop-delay=" + w.StopDelay.String()}
	// An emulated CPU that is starting another pod can take seconds to answer.
	c.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(WebPort)}},
		PeriodSeconds: 1, TimeoutSeconds: 5,
	}
	return template
}
