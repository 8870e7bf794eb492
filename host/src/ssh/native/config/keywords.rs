//! What each ssh_config keyword means to bsup. One that is not here is left to ssh.

pub(super) struct Keyword {
    pub(super) name: &'static str,
    pub(super) role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Honoured. The first line wins, and has one value.
    One,
    /// Honoured. The first line wins, and has any number of values.
    Several,
    /// Honoured. Every line adds values.
    Gathered,
    /// Only ssh can honour a value other than these.
    OnlySsh(&'static [&'static str]),
}

impl Keyword {
    pub(super) fn takes_several(&self) -> bool {
        self.role != Role::One && !matches!(self.name, "CertificateFile" | "IdentityFile")
    }
}

const fn keyword(name: &'static str, role: Role) -> Keyword {
    Keyword { name, role }
}

const OFF: Role = Role::OnlySsh(&["no", "false"]);
const NONE: Role = Role::OnlySsh(&["none"]);

pub(super) static KEYWORDS: &[Keyword] = &[
    keyword("AddressFamily", Role::One),
    keyword("BatchMode", Role::One),
    keyword("BindAddress", Role::OnlySsh(&[])),
    keyword("BindInterface", Role::OnlySsh(&[])),
    keyword("CanonicalizeHostname", OFF),
    keyword("CertificateFile", Role::Gathered),
    keyword("ChannelTimeout", NONE),
    keyword("CheckHostIP", OFF),
    keyword("Ciphers", Role::One),
    keyword("Compression", Role::One),
    keyword("ConnectTimeout", Role::One),
    keyword("ControlPath", Role::One),
    keyword("ForwardAgent", Role::One),
    keyword("GlobalKnownHostsFile", Role::Several),
    keyword("GSSAPIAuthentication", Role::One),
    keyword("GSSAPIDelegateCredentials", OFF),
    keyword("GSSAPIKeyExchange", OFF),
    keyword("HashKnownHosts", Role::One),
    keyword("HostbasedAuthentication", OFF),
    keyword("HostKeyAlgorithms", Role::One),
    keyword("HostKeyAlias", Role::One),
    keyword("HostName", Role::One),
    keyword("IdentitiesOnly", Role::One),
    keyword("IdentityAgent", Role::One),
    keyword("IdentityFile", Role::Gathered),
    keyword("Include", Role::Gathered),
    keyword("KbdInteractiveAuthentication", Role::One),
    keyword("KbdInteractiveDevices", Role::OnlySsh(&[])),
    keyword("KexAlgorithms", Role::One),
    keyword("KnownHostsCommand", NONE),
    keyword("MACs", Role::One),
    keyword("NoHostAuthenticationForLocalhost", OFF),
    keyword("NumberOfPasswordPrompts", Role::One),
    keyword("PasswordAuthentication", Role::One),
    keyword("PKCS11Provider", NONE),
    keyword("Port", Role::One),
    keyword("PreferredAuthentications", Role::One),
    keyword("ProxyCommand", Role::One),
    keyword("ProxyJump", Role::One),
    keyword("ProxyUseFdpass", OFF),
    keyword("PubkeyAcceptedAlgorithms", Role::One),
    keyword("PubkeyAuthentication", Role::One),
    keyword("RefuseConnection", OFF),
    keyword("RekeyLimit", Role::OnlySsh(&["default", "none", "0"])),
    keyword("RequiredRSASize", Role::One),
    keyword("RevokedHostKeys", NONE),
    keyword("SendEnv", Role::Gathered),
    keyword("SetEnv", Role::Several),
    keyword("StrictHostKeyChecking", Role::One),
    keyword("UseKeychain", OFF),
    keyword("User", Role::One),
    keyword("UserKnownHostsFile", Role::Several),
    keyword("VerifyHostKeyDNS", OFF),
];

pub(super) fn find(name: &str) -> Option<&'static Keyword> {
    let name = match &*name.to_ascii_lowercase() {
        "challengeresponseauthentication" => "KbdInteractiveAuthentication",
        "pubkeyacceptedkeytypes" => "PubkeyAcceptedAlgorithms",
        _ => name,
    };
    let mut keywords = KEYWORDS.iter();
    keywords.find(|keyword| keyword.name.eq_ignore_ascii_case(name))
}

/// Whether `name` is about terminals, forwarding or logging, which a pipe to the shim has none of,
/// or only tunes a feature that leads to ssh when it is switched on.
pub(super) fn is_irrelevant(name: &str) -> bool {
    const NAMES: &str = "AddKeysToAgent CanonicalDomains CanonicalizeFallbackLocal \
        CanonicalizeMaxDots CanonicalizePermittedCNAMEs CASignatureAlgorithms Cipher \
        ClearAllForwardings CompressionLevel ConnectionAttempts ControlMaster ControlPersist \
        DynamicForward EnableEscapeCommandline EnableSSHKeysign EscapeChar ExitOnForwardFailure \
        FingerprintHash ForkAfterAuthentication ForwardX11 ForwardX11Timeout ForwardX11Trusted \
        GatewayPorts GSSAPIClientIdentity GSSAPIKexAlgorithms GSSAPIRenewalForcesRekey \
        GSSAPIServerIdentity GSSAPITrustDns HostbasedAcceptedAlgorithms HostbasedKeyTypes \
        IgnoreUnknown IPQoS LocalCommand LocalForward LogLevel LogVerbose ObscureKeystrokeTiming \
        PermitLocalCommand PermitRemoteOpen Protocol RemoteCommand RemoteForward RequestTTY \
        RhostsRSAAuthentication RSAAuthentication SecurityKeyProvider ServerAliveCountMax \
        ServerAliveInterval SessionType StdinNull StreamLocalBindMask StreamLocalBindUnlink \
        SyslogFacility TCPKeepAlive Tunnel TunnelDevice UpdateHostKeys UseRoaming VisualHostKey \
        WarnWeakCrypto XAuthLocation";
    let mut names = NAMES.split(' ');
    names.any(|known| known.eq_ignore_ascii_case(name))
}
