package testenv

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy is the network between one client and its servers, which a test can cut or slow down.
type Proxy struct {
	// Addresses has the proxy's HOST:PORT for each server.
	Addresses []string

	delay   atomic.Int64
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

// Delay makes all data arrive this much later, in each direction. It does not limit the bandwidth.
func (p *Proxy) Delay(eachWay time.Duration) { p.delay.Store(int64(eachWay)) }

// Restore undoes Reset, Silence and Delay.
func (p *Proxy) Restore() {
	p.Delay(0)
	p.set(linkUp)
}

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

// packet is data on its way, and the time at which it arrives.
type packet struct {
	data []byte
	due  time.Time
}

// maxPackets is how many packets may be on their way in one direction.
const maxPackets = 1024

// copy forwards data until either side fails. The caller has to close from afterwards.
func (p *Proxy) copy(to io.Writer, from io.Reader) {
	packets, done := make(chan packet, maxPackets), make(chan struct{})
	defer close(done)
	p.running.Go(func() {
		defer close(packets)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			select {
			case packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.delay.Load()))}:
			case <-done:
				return
			}
			if err != nil {
				return
			}
		}
	})
	for next := range packets {
		if time.Sleep(time.Until(next.due)); !p.awaitLink() {
			return
		}
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
}
