package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// One platform, because each further one compiles all of client-go again.
const platform = "--platform=linux/" + runtime.GOARCH

func TestBuildPinsTheImageInEveryForm(t *testing.T) {
	t.Parallel()
	pintle, dir := newModule(t)
	pinned := strings.TrimSpace(run(t, dir, nil, pintle, "build", "--image", "localhost/team/shop", platform, "--replicas", "3"))
	_, digest, _ := strings.Cut(pinned, "@")
	if !strings.HasPrefix(digest, "sha256:") {
		t.Fatalf("build printed %q", pinned)
	}
	for _, result := range []string{"image.tar", "yaml", "kustomize", "helm"} {
		run(t, dir, nil, "grep", "-rq", digest, filepath.Join("dist", result))
	}
	if text := string(must(os.ReadFile(filepath.Join(dir, "dist/yaml/shop.yaml")))); !strings.Contains(text, "image: "+pinned+"\n") || !strings.Contains(text, "replicas: 3") {
		t.Errorf("the manifests lack the image or the replicas:\n%s", text)
	}
}
