// Package visual tests the live page in a browser; e2e/browser runs it. It is a separate module,
// so that the browser and chart libraries stay out of the go.mod of ebb itself.
package visual
