// Frames from the service. Each is asked for once the last is drawn, so a slow page gets fewer, and none that is old.

const PATIENCE = 2000; // ms that a frame may take, after which the page must not look live
const GIVE_UP = 15_000; // ms after which the connection is taken for dead

export function connect({ chosen, onFrame, onState }) {
  let socket, askedAt = null, late, dead;

  function ask() {
    if (socket.readyState !== WebSocket.OPEN || askedAt !== null) return;
    askedAt = performance.now();
    socket.send(chosen());
    late = setTimeout(() => onState("not responding"), PATIENCE);
    dead = setTimeout(reopen, GIVE_UP);
  }

  function settle() {
    clearTimeout(late);
    clearTimeout(dead);
    askedAt = null;
  }

  async function reopen() {
    settle();
    socket.onclose = socket.onmessage = null;
    socket.close();
    onState("disconnected");
    setTimeout(open, 1000);
    // A browser does not say why a WebSocket was refused.
    const answer = await fetch("api/history/span").catch(() => null);
    if (answer?.status === 401) onState("wrong token");
  }

  function open() {
    socket = new WebSocket(new URL("map", location.href).href.replace(/^http/, "ws"));
    socket.onopen = ask;
    socket.onclose = reopen;
    socket.onmessage = ({ data }) => {
      const fresh = performance.now() - askedAt < PATIENCE;
      settle();
      onFrame(JSON.parse(data));
      onState(fresh ? "live" : "not responding");
      requestAnimationFrame(() => setTimeout(ask));
    };
  }

  // A hidden page draws nothing, and so asks for nothing.
  document.addEventListener("visibilitychange", () => document.hidden && onState("paused"));
  open();
}
