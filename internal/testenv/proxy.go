package testenv

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

// Proxy is the network between one client and its servers, which a test can cut.
type Proxy struct {
	// Addresses has the proxy's HOST:PORT for each server.
	Addresses []string

	running sync.WaitGroup
	mu      sync.Mutex
	changed *sync.Cond
	state   linkState
	clients map[*net.TCPConn]bool
}

type linkState int

const (
	linkUp linkState = iota
	linkReset
	linkSilent
)

// NewProxy returns a proxy to servers on loopback.
func NewProxy(tb testing.TB, servers ...string) *Proxy {
	tb.Helper()
	p := &Proxy{clients: map[*net.TCPConn]bool{}}
	p.changed = sync.NewCond(&p.mu)
	tb.Cleanup(func() {
		p.Reset()
		p.running.Wait()
	})
	for _, server := range servers {
		listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", loopback(0))
		Check(tb, err)
		tb.Cleanup(func() { _ = listener.Close() })
		p.Addresses = append(p.Addresses, listener.Addr().String())
		p.running.Go(func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				p.running.Go(func() { p.forward(tb.Context(), client.(*net.TCPConn), server) })
			}
		})
	}
	return p
}

// Reset breaks every connection, and each new one, with a TCP reset.
func (p *Proxy) Reset() { p.set(linkReset) }

// Silence stops forwarding data without closing any connection. As with TCP, the data arrives after Restore.
func (p *Proxy) Silence() { p.set(linkSilent) }

// Restore undoes Reset and Silence.
func (p *Proxy) Restore() { p.set(linkUp) }

func (p *Proxy) set(state linkState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	p.changed.Broadcast()
	if state == linkReset {
		for client := range p.clients {
			reset(client)
		}
	}
}

func reset(client *net.TCPConn) {
	_ = client.SetLinger(0)
	_ = client.Close()
}

// awaitLink blocks while the proxy is silenced, and then reports whether the link is up.
func (p *Proxy) awaitLink() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.state == linkSilent {
		p.changed.Wait()
	}
	return p.state == linkUp
}

func (p *Proxy) forward(ctx context.Context, client *net.TCPConn, address string) {
	p.mu.Lock()
	p.clients[client] = true
	p.mu.Unlock()
	defer func() {
		reset(client)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.clients, client)
	}()
	if !p.awaitLink() {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	p.running.Go(func() {
		p.copy(client, server)
		// Closing the read side ends the other copy, which then resets the client. Data that the client has already sent is still forwarded.
		_ = client.CloseRead()
	})
	p.copy(server, client)
}

func (p *Proxy) copy(to io.Writer, from io.Reader) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if !p.awaitLink() {
			return
		}
		if _, failed := to.Write(buffer[:n]); failed != nil || err != nil {
			return
		}
	}
}
