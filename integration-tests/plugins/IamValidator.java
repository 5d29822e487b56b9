import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Takes the OAUTHBEARER tokens that MSK's IAM authentication takes: URLs that are presigned with Signature Version 4.
 *
 * <p>It knows one secret key in one region. The tests hold it against AWS's own signer.
 */
public final class IamValidator implements AuthenticateCallbackHandler {
    private static final String SECRET_KEY = "hunter2";
    private static final String REGION = "eu-north-1";

    private record Token(String value, String principalName, long lifetimeMs, Long startTimeMs, Set<String> scope)
            implements OAuthBearerToken {}

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                validation.token(verify(validation.tokenValue()));
            } catch (GeneralSecurityException | RuntimeException fault) {
                validation.error("access_denied", null, null);
            }
        }
    }

    private static Token verify(String token) throws GeneralSecurityException {
        URI url = URI.create(new String(Base64.getUrlDecoder().decode(token), UTF_8));
        Map<String, String> query = new TreeMap<>();
        for (String pair : url.getRawQuery().split("&")) {
            String[] parts = pair.split("=", 2);
            query.put(parts[0], URLDecoder.decode(parts[1], UTF_8));
        }
        query.remove("User-Agent");
        String signature = query.remove("X-Amz-Signature");
        if (!"kafka-cluster:Connect".equals(query.get("Action")) || !signatureOf(query).equals(signature)) {
            throw new GeneralSecurityException("the signature does not match");
        }
        DateTimeFormatter format = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX");
        long signedAt = OffsetDateTime.parse(query.get("X-Amz-Date"), format).toInstant().toEpochMilli();
        long expiresAt = signedAt + 1000 * Long.parseLong(query.get("X-Amz-Expires"));
        return new Token(token, query.get("X-Amz-Credential").split("/")[0], expiresAt, signedAt, Set.of());
    }

    private static String signatureOf(Map<String, String> query) throws GeneralSecurityException {
        String canonicalQuery = query.entrySet().stream()
                .map(pair -> pair.getKey() + "=" + URLEncoder.encode(pair.getValue(), UTF_8))
                .collect(Collectors.joining("&"));
        String host = "host:kafka." + REGION + ".amazonaws.com\n";
        String request = String.join("\n", "GET", "/", canonicalQuery, host, "host", sha256(""));
        String time = query.get("X-Amz-Date");
        List<String> scope = List.of(time.substring(0, 8), REGION, "kafka-cluster", "aws4_request");
        byte[] key = ("AWS4" + SECRET_KEY).getBytes(UTF_8);
        for (String part : scope) {
            key = hmac(key, part);
        }
        String signed = String.join("\n", "AWS4-HMAC-SHA256", time, String.join("/", scope), sha256(request));
        return HexFormat.of().formatHex(hmac(key, signed));
    }

    private static String sha256(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void close() {}
}
