//! The world's network: loopback, and nothing else.

use rustix::net::{AddressFamily, SendFlags, SocketType, send, socket};

pub(crate) fn set_up() {
    rustix::system::sethostname(b"world").unwrap();
    // What `ip link set lo up` sends, so that iproute2 need not be installed.
    let (set_link, request, loopback, up) = (19_u16, 1_u16, 1_u32, 1_u32);
    let message: [&[u8]; 7] = [
        &32_u32.to_ne_bytes(),
        &set_link.to_ne_bytes(),
        &request.to_ne_bytes(),
        &[0; 12],
        &loopback.to_ne_bytes(),
        &up.to_ne_bytes(),
        &up.to_ne_bytes(),
    ];
    let kernel = socket(AddressFamily::NETLINK, SocketType::RAW, None).unwrap();
    send(&kernel, &message.concat(), SendFlags::empty()).unwrap();
}
