// Rootfs writes every file of ebb's container image, except the binary, into the given directory.
// It is a Go program so that the build needs no shell, and the builder image needs no CA certificates.
package main

import (
	"encoding/pem"
	"errors"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is the id that ebb runs as.
const user = 65532

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: rootfs DIR")
	}
	if err := layOut(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func layOut(root string) error {
	var roots []byte
	for ca := range bundle.Roots() {
		// A PEM file cannot express a constraint on a CA, so constrained CAs are left out.
		if ca.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate})...)
		}
	}
	certs := filepath.Join(root, "etc/ssl/certs")
	err := errors.Join(os.MkdirAll(certs, 0o755), os.WriteFile(filepath.Join(certs, "ca-certificates.crt"), roots, 0o644))
	// A new volume takes its owner from the directory that it is mounted on.
	for _, volume := range []string{"data", "secrets"} {
		dir := filepath.Join(root, volume)
		err = errors.Join(err, os.Mkdir(dir, 0o750), os.Chown(dir, user, user))
	}
	return err
}
